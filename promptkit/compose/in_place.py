"""Prompts that are pinned where they are: the adopted paths, what they hold, and its names."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal, NamedTuple

import attrs

from promptkit.compose.header import Settings
from promptkit.compose.layout import ADOPTED, EVALS, FRAGMENTS, PINS, PROFILES
from promptkit.compose.prompt import DEFAULT_VARIANT, Part, Prompt, SelectionKeys
from promptkit.compose.prompt_files import (
    Skill,
    host_name,
    is_skill_file,
    is_text_prompt,
    may_be_prompt,
    read_prompt_file,
)
from promptkit.compose.template import JINJA, Template, read_path
from promptkit.errors import Problem, PromptkitError, gather, raise_errors
from promptkit.files.fields import POSITIVE, TEXT, TEXTS, Field, Key, Keys, by_name
from promptkit.files.stored import too_new
from promptkit.files.text import decode
from promptkit.files.tree import File, Mode, Tree

VERSION = 1
MAX_PROMPTS = 20_000
MAX_SKILL_FILES = 10_000
MAX_SKILL_BYTES = 256 * 2**20
NO_PROMPT = "is no prompt file"


class Adopted(NamedTuple):
    """A folder or file whose prompts are pinned in place. Paths are from the project's root."""

    path: str
    exclude: tuple[str, ...] = ()
    lint_ignore: Mapping[str, tuple[str, ...]] = {}
    jinja: Template | Literal[False] = False
    record: str = ""
    """The file that says so."""

    def template_of(self, path: str) -> Template | None:
        """For a file that it holds. Includes are named from the adopted folder by default."""
        if not self.jinja:
            return None
        folder = posixpath.dirname(path) or "." if path == self.path else self.path
        return self.jinja._replace(root=self.jinja.root or folder)

    def excludes(self, path: str) -> bool:
        return any(_matches(path, pattern) for pattern in self.exclude)

    def ignored_codes(self, path: str) -> tuple[str, ...]:
        listed = (codes for pattern, codes in self.lint_ignore.items() if _matches(path, pattern))
        return tuple(code.casefold() for codes in listed for code in codes)


def _matches(path: str, pattern: str) -> bool:
    return fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern.rstrip('/')}/*")


_KEYS = Keys(
    {
        "version": Key(POSITIVE.unread, "Of this file's format."),
        "path": Key(TEXT.read_by(read_path), "From the project's root.", required="FOLDER"),
        "exclude": Key(TEXTS, "Patterns of the files that are no prompts."),
        "jinja": JINJA,
        "lint_ignore": Key(by_name(TEXTS), "For a pattern of files, the lint codes to drop."),
    }
)


def read_adopted(tree: Tree) -> list[Adopted]:
    """There is a file for each path, so that branches which adopt different ones merge."""

    def read(record: str) -> Adopted:
        document = Field.parse(tree.text(record), tree.show(record))
        if (version := document["version"].integer() or VERSION) > VERSION:
            raise too_new(f"has format version {version}", VERSION, tree.show(record))
        given = _KEYS.read(document)
        raise_errors(document.problems)
        return Adopted(**given, record=record)

    names = sorted(name for name in tree.entries(ADOPTED) if name.endswith(".yaml"))
    return gather(read, [f"{ADOPTED}/{name}" for name in names])


def holder_of(by_path: Mapping[str, Adopted], path: str) -> Adopted | None:
    """The nearest of these that is at or above a path."""
    return next(filter(None, map(by_path.get, (path, *_folders_above(path), "."))), None)


def narrowed(adopted: Sequence[Adopted], paths: Collection[str]) -> list[Adopted]:
    """What a `Listing` needs to read only these paths, each as the records have it."""

    def at(path: str) -> Adopted:
        holder = holder_of({each.path: each for each in adopted if _covers(each.path, path)}, path)
        if holder and holder.path != path:
            return holder._replace(path=path, jinja=holder.template_of(path) or False)
        return holder or Adopted(path)

    inner = (each for each in adopted if any(_covers(path, each.path) for path in paths))
    return [*map(at, paths), *(each for each in inner if each.path not in paths)]


def _covers(top: str, path: str) -> bool:
    return f"{path}/".startswith(f"{top}/") or (top == "." and not path.startswith(".."))


class Listing:
    """The files below some adopted paths, and which of them may be prompts."""

    def __init__(self, tree: Tree, adopted: Sequence[Adopted]) -> None:
        self._tree = tree
        self.modes: dict[str, Mode] = {}
        self.candidates: dict[str, Adopted] = {}
        """Each SKILL.md, and each other file outside a skill whose name is that of a prompt."""
        self.left_out: dict[str, str] = {}
        """Why each of the rest is in no pin."""
        self.members: dict[str, list[str]] = {}
        """For the folder of each skill, its files."""
        self._leading_to: dict[str, list[str]] = {}
        """For a path, the links to it from outside any skill."""
        has_profiles = bool(adopted and tree.entries(PROFILES) and tree.entries(FRAGMENTS))
        own = (PINS, EVALS, *(FRAGMENTS, PROFILES) * has_profiles)
        self._own = tuple(f"{folder}/" for folder in own)
        self._named = {each.path for each in adopted}
        """A file that is named so is a prompt, whatever its kind."""
        tops = {each.path: each for each in adopted}
        while tops:
            tops = self._add(tops)
        if len(self.candidates) > MAX_PROMPTS:
            message = f"more than {MAX_PROMPTS:,} prompt files, which is the limit"
            raise PromptkitError(Problem(message, "Adopt only the folders that hold prompts."))

    def _add(self, tops: Mapping[str, Adopted]) -> dict[str, Adopted]:
        """Sort what is at these paths, and give the paths that its links lead to."""
        from promptkit.files.checkout import kept_files

        found = {
            path: mode
            for path, mode in sorted(kept_files(self._tree, tops).items())
            if not path.startswith(self._own)
            if path not in self.modes or (path in self._named and path in self.left_out)
        }
        self.modes |= found
        targets, outermost = {}, min(tops)

        def holder(path: str) -> Adopted:
            return holder_of(tops, path) or tops[outermost]

        skill_files = (path for path in found if is_skill_file(path) and not holder(path).jinja)
        self.members |= {posixpath.dirname(path): [] for path in skill_files}
        for path, mode in found.items():
            adopted = holder(path)
            skills = [folder for folder in _folders_above(path) if folder in self.members]
            covering = [folder for folder in skills if not _is_test(path, folder)]
            for folder in covering if mode != "repository" else ():
                self.members[folder].append(path)
            if skills and skills == covering and mode != "repository" and not is_skill_file(path):
                continue
            if reason := self._why_left_out(path, adopted, is_test=skills != covering):
                self.left_out[path] = reason
            elif mode == "link" and not is_skill_file(path):
                target = _target(self._tree, path)
                if path not in self.left_out:  # Else links go round in a loop.
                    targets[target] = adopted
                    self._leading_to.setdefault(target, []).append(path)
                if is_text_prompt(path):
                    self._named.add(target)
                self.left_out[path] = f"is a link to {self._tree.show(target)}"
            elif path in self._named or may_be_prompt(path, is_template=bool(adopted.jinja)):
                self.candidates[path] = adopted
                self.left_out.pop(path, None)
            else:
                self.left_out[path] = NO_PROMPT
        return targets

    def _why_left_out(self, path: str, adopted: Adopted, *, is_test: bool) -> str | None:
        if self.modes[path] == "repository":
            return "belongs to another git repository"
        if is_test:
            return "is among a skill's tests"
        if adopted.excludes(path):
            return f"is under `exclude` in {self._tree.show(adopted.record)}"
        if "/node_modules/" in f"/{path}":
            return "is in node_modules"
        return None

    @cached_property
    def in_skills(self) -> set[str]:
        """The files of the skills that are not left out."""
        folders = map(posixpath.dirname, filter(is_skill_file, self.candidates))
        return {path for folder in folders for path in self.members.get(folder, ())}

    def skill(self, path: str, written: Mapping[str, bytes]) -> Skill:
        """The skill of a SKILL.md. `written` has what some files are about to hold."""
        folder, files, size = posixpath.dirname(path), [], 0
        for member in (member for member in self.members[folder] if member != path):
            reached = self._behind_links.get((folder, member), {"": (member, self.modes[member])})
            for rest, (real, mode) in reached.items():
                data = written[real] if real in written else self._tree.content(real, mode)
                files.append(File.of(member.removeprefix(f"{folder}/") + rest, mode, data))
                if (size := size + len(data)) > MAX_SKILL_BYTES or len(files) > MAX_SKILL_FILES:
                    limit = f"{MAX_SKILL_FILES:,} files or {MAX_SKILL_BYTES >> 20} MiB"
                    remedy = "Have git ignore what the skill does not need."
                    raise self._tree.error(folder, f"over the limit of {limit} for a skill", remedy)
        return Skill(folder, tuple(sorted(files)))

    @cached_property
    def _behind_links(self) -> dict[tuple[str, str], dict[str, tuple[str, Mode]]]:
        """The files elsewhere in the repository that a skill has through one of its links.

        By the skill's folder and the link, and then by the rest of the path that they have there.
        """
        from promptkit.files.checkout import kept_files

        links: dict[str, list[tuple[str, str]]] = {}
        for folder, paths in self.members.items():
            for link in (path for path in paths if self.modes[path] == "link"):
                target = _target(self._tree, link)
                is_inside = folder in (target, *_folders_above(target))
                if not (is_inside or target in (".", *_folders_above(folder))):
                    links.setdefault(target, []).append((folder, link))
        found: dict[tuple[str, str], dict[str, tuple[str, Mode]]] = {}
        for path, mode in kept_files(self._tree, links).items():
            is_secret = posixpath.basename(path).startswith(".env")
            if not (mode == "repository" or path.startswith(self._own) or is_secret):
                for target in (path, *_folders_above(path)):
                    for key in links.get(target, ()) if mode != "link" or target != path else ():
                        found.setdefault(key, {})[path.removeprefix(target)] = path, mode
        return found

    def prompt(self, path: str, written: Mapping[str, bytes]) -> Prompt | None:
        """As `read_prompt`, for one of the candidates."""
        template = self.candidates[path].template_of(path)
        is_skill = is_skill_file(path) and not template
        prompt = read_prompt(self._tree, path, self.modes[path] if is_skill else "file", template)
        if prompt and is_skill:
            prompt = attrs.evolve(prompt, skill=self.skill(path, written))
        if prompt and (links := self._links_of(path)):
            files = (File.of(link, "link", self._tree.content(link, "link")) for link in links)
            prompt = attrs.evolve(prompt, links=tuple(files))
        return prompt

    def _links_of(self, path: str) -> list[str]:
        """Those by which a host finds the prompt, and those whose targets stand in its skill."""
        places = [path, *_folders_above(path)] if self._leading_to else []
        links = [link for place in places for link in self._leading_to.get(place, ())]
        for link in links:
            links += (other for other in self._leading_to.get(link, ()) if other not in links)
        folder = posixpath.dirname(path)
        members = self.members.get(folder, ()) if is_skill_file(path) else ()
        return sorted([*links, *(m for m in members if (folder, m) in self._behind_links)])


def _folders_above(path: str) -> Iterator[str]:
    """The nearest first. The root is "", and is not above a path that starts with `..`."""
    while posixpath.basename(path) not in ("", ".."):
        yield (path := posixpath.dirname(path))


def _is_test(path: str, skill_folder: str) -> bool:
    return path.startswith(posixpath.join(skill_folder, EVALS, ""))


def _target(tree: Tree, link: str) -> str:
    target = tree.content(link, "link").decode(errors="replace")
    return posixpath.normpath(posixpath.join(posixpath.dirname(link), target))


def read_prompt(
    tree: Tree, path: str, mode: Mode = "file", template: Template | None = None
) -> Prompt | None:
    """The prompt in a file, named as its host calls it. None for a TOML file that holds none."""
    if re.search(r"[\\\x00-\x1f\ud800-\udfff]", path):
        message = "its name has a backslash or a control character, or is not UTF-8"
        raise tree.error(path, message, "Rename it.")
    if not tree.reaches(_target(tree, path) if mode == "link" else path):
        raise tree.error(path, "leads out of the repository", "Put a copy in its place.")
    file = File.of(path, mode, tree.content(path, "file"))
    if template and b"\0" in file.data:
        raise tree.error(path, "is not text: it has a zero byte", "Save the file as UTF-8.")
    # An application gives Jinja the whole file, so a template has no header.
    shown = tree.show(path)
    content = (Settings(), decode(file.data, shown)) if template else read_prompt_file(file, shown)
    if content is None:
        return None
    settings, text = content
    part = Part._of(path, path, text)
    prompt = Prompt(
        profile=_plain(host_name(path, settings)),
        variant=DEFAULT_VARIANT,
        text=text,
        sha256=part.sha256,
        size=part.size,
        parts=(part,),
        variables=(),
        recommended_models=(),
        settings=settings,
        selection=SelectionKeys(never_default=True),
        home=path,
        file=file,
    )
    return prompt._as_template(template, tree) if template else prompt


def _plain(name: str) -> str:
    """An @ would start the name of a variant."""
    return name.replace("@", "_")


class InPlace:
    """One reading of all the prompts below a project's adopted paths."""

    def __init__(
        self,
        listing: Listing,
        exports: Collection[str] = (),
        written: Mapping[str, bytes] = {},
        taken: Collection[str] = (),
        named: Mapping[str, str] = {},
    ) -> None:
        """`exports` are no prompts of their own, and `taken` are the names of profiles.

        `named` has the names that some paths are to have, whatever they would have had.
        """
        read: dict[str, Prompt | PromptkitError] = {}
        for path in (path for path in listing.candidates if path not in exports):
            try:
                if prompt := listing.prompt(path, written):
                    read[path] = prompt
            except PromptkitError as error:
                read[path] = error
        called = {
            path: found.profile if isinstance(found, Prompt) else host_name(path, Settings())
            for path, found in read.items()
        }
        fixed = {path: name for path, name in named.items() if path in called and name not in taken}
        others = {path: name for path, name in called.items() if path not in fixed}
        names = fixed | _distinct(others, [*taken, *fixed.values()])
        self.paths = {name: path for path, name in names.items()}
        """By each prompt's name, its file."""
        self._read = read

    def prompt(self, name: str) -> Prompt:
        """Raises if its file cannot be read as one."""
        if isinstance(found := self._read[self.paths[name]], PromptkitError):
            raise found
        return found if found.profile == name else attrs.evolve(found, profile=name)

    def called(self, name: str) -> list[str]:
        """The names of the prompts that their hosts call so."""
        read = ((own, self._read[path]) for own, path in self.paths.items())
        return [own for own, found in read if isinstance(found, Prompt) and found.profile == name]


def _distinct(called: Mapping[str, str], taken: Iterable[str]) -> dict[str, str]:
    """A name for each path. Those that clash get the folders above them, until they do not."""
    reserved = [name.casefold() for name in taken]
    names = {path: _plain(name) for path, name in called.items()}
    longer = {path: _longer_names(path, name) for path, name in names.items()}
    while True:
        counts = Counter([*reserved, *map(str.casefold, names.values())])
        clashing = (path for path, name in names.items() if counts[name.casefold()] > 1)
        if not (renamed := {p: name for p in clashing if (name := next(longer[p], None))}):
            return dict(sorted(names.items(), key=lambda entry: entry[1]))
        names |= renamed


def _longer_names(path: str, name: str) -> Iterator[str]:
    folders = _plain(path).split("/")[: -2 if is_skill_file(path) else -1]
    for start in reversed(range(len(folders))):
        yield "/".join((*folders[start:], name))
    yield _plain(path) if "/" in path else f"./{_plain(path)}"
