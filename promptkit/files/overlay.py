"""Files as they would be after a write, so that the result can be checked before it."""

from collections.abc import Mapping

from promptkit.files.tree import Tree


class OverlayTree(Tree):
    """`base` with the texts of `files` in their place. None stands for a file that is gone."""

    def __init__(self, base: Tree, files: Mapping[str, str | None]) -> None:
        self._base = base
        self._texts = {path: text for path, text in files.items() if text is not None}
        self._removed = files.keys() - self._texts.keys()
        self._folders: dict[str, dict[str, bool]] = {}
        for path in self._texts:
            names = path.split("/")
            for depth, name in enumerate(names):
                entries = self._folders.setdefault("/".join(names[:depth]), {})
                entries[name] = depth < len(names) - 1

    def entries(self, folder: str) -> Mapping[str, bool]:
        entries = self._base.entries(folder).items()
        kept = {name: kind for name, kind in entries if f"{folder}/{name}" not in self._removed}
        return kept | self._folders.get(folder, {})

    def read(self, path: str, *, confined: bool = True) -> bytes | None:
        if path in self._texts:
            return self._texts[path].encode()
        return None if path in self._removed else self._base.read(path, confined=confined)

    def show(self, path: str) -> str:
        return self._base.show(path)

    def real_path(self, path: str) -> str:
        return self._base.real_path(path)
