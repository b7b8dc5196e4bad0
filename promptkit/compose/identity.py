"""What makes two prompts the same prompt."""

from typing import Literal, NamedTuple

from promptkit.files.text import compact_json, sha256

Aspect = Literal["text", "settings", "variables", "tools"]


class Identity(NamedTuple):
    """Hashes of everything in a prompt that shapes what a model is sent. Compare them with `==`."""

    sha256: str
    """Of the text."""
    settings_sha256: str
    variables: tuple[str, ...] = ()
    """Sorted. The same text renders differently under another list."""
    tools_sha256: str | None = None
    """None for a prompt without tool definitions."""

    @property
    def fingerprint(self) -> str:
        """One hash of all four. Users log it, so the way it is computed must never change."""
        hashed = [self.sha256, self.settings_sha256, self.variables, self.tools_sha256]
        return sha256(compact_json(hashed))

    def differences(self, other: "Identity") -> tuple[Aspect, ...]:
        """The aspects in which the two are not the same."""
        aspects: tuple[Aspect, ...] = ("text", "settings", "variables", "tools")
        pairs = zip(aspects, self, other, strict=True)
        return tuple(aspect for aspect, ours, theirs in pairs if ours != theirs)
