"""Where exports may go, what state each is in, and what to do about one that is not current."""

import bisect
import itertools
import os
import posixpath
import re
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from promptkit.compose.assembly import Assembler
from promptkit.compose.catalog import Catalog
from promptkit.compose.layout import SOURCE_FOLDERS
from promptkit.compose.profiles import Export
from promptkit.compose.prompt import DEFAULT_VARIANT, Part, Prompt, prompt_name
from promptkit.errors import Problem, PromptkitError, gather, listing, suggest
from promptkit.files.checkout import require_checked_out
from promptkit.files.git import work_tree
from promptkit.files.text import CONFLICT_MARKER, sha256
from promptkit.pins.formats import is_rendering_of, read_back, render
from promptkit.pins.lockfile import Lockfile, Pin
from promptkit.pins.text_diff import as_seen, changed_lines, describe_invisible

State = Literal["current", "missing", "stale", "conflicted", "switched", "edited", "foreign"]


class ExportFile(NamedTuple):
    """A declared export, what it should hold, and what it does hold."""

    export: Export
    path: str
    """Normalised, from the project's root."""
    shown: str
    prompt: Prompt
    wanted: str
    found: bytes | None
    state: State
    switched_to: str | None = None
    pin: Pin | None = None
    """For an edited export, the pin that it was written with."""

    @property
    def text(self) -> str:
        """What it holds, as far as that is UTF-8."""
        return (self.found or b"").decode(errors="replace")

    def problem(self, message: str, remedy: str) -> Problem:
        return Problem(message, remedy, file=self.shown)


def inspect_exports(
    project: Assembler, root: Path, lockfiles: Collection[Lockfile], prompts: Mapping[str, Prompt]
) -> list[ExportFile]:
    """Every export, judged against what `lockfiles` say that promptkit last wrote."""
    taken: dict[str, Export] = {}

    def inspect(export: Export) -> ExportFile:
        if refusal := refuse_export_path(export.path, root):
            raise PromptkitError(export.problem(f"{export.path!r} {refusal[0]}", refusal[1]))
        path = posixpath.normpath(export.path)
        first = taken.setdefault(os.path.realpath(root / path).casefold(), export)
        if first is not export:
            message = f"{first.source.file}:{first.source.line} exports to {path} too"
            raise PromptkitError(export.problem(message, "Give each export its own file."))
        prompt = _exported_prompt(project, export, prompts)
        found = project.tree.read(path, confined=False)
        wanted = render(prompt, export.format)
        file = ExportFile(export, path, project.tree.show(path), prompt, wanted, found, "current")
        return file if found == wanted.encode() else _judge(file, project, lockfiles, prompts)

    profiles = map(project.as_written, project.profile_names)
    files = gather(inspect, [export for profile in profiles for export in profile.exports])
    require_checked_out(root, [file.path for file in files if file.state == "missing"])
    return files


def export_targets(project: Catalog, root: Path) -> set[str]:
    """The real path of each export that a readable profile declares."""
    targets: set[str] = set()
    for name in project.profile_names:
        with suppress(PromptkitError, ValueError):
            targets.update(
                os.path.realpath(root / e.path) for e in project.as_written(name).exports
            )
    return targets


def refuse_export_path(path: str, root: Path) -> tuple[str, str] | None:
    """Why no export may have this path, and the remedy; None if one may."""
    if re.search(r"^[/~]|^\w:|[\\\x00-\x1f]|/$", path):
        return "is not a relative path to a file", "Write it from the project's root, with /."
    top = work_tree(root)
    target = Path(os.path.realpath(root / posixpath.normpath(path)))
    if not target.is_relative_to(top or root):
        where = "the git work tree" if top else "the project"
        return f"leads out of {where}", f"Choose a path inside {where}."
    names = target.relative_to(top or root).parts
    if any(name.casefold() in (".git", ".gitattributes") for name in names):
        return "is one of git's own files", "Choose another path."
    if target.is_relative_to(root) and target != root:
        folder = target.relative_to(root).parts[0].casefold()
        if folder in SOURCE_FOLDERS:
            return f"is in {folder}/, among the project's sources", "Choose a path outside it."
    if os.path.isdir(target):
        return "is a folder", "Name a file."
    return None


def _exported_prompt(project: Assembler, export: Export, prompts: Mapping[str, Prompt]) -> Prompt:
    prompt = prompts.get(prompt_name(export.profile, export.variant))
    if prompt is None:
        remedy = suggest(export.variant, [DEFAULT_VARIANT, *project.variant_paths(export.profile)])
        message = f"{export.profile} has no variant {export.variant!r}"
        raise PromptkitError(export.source["variant"].problem(message, remedy))
    if prompt.variables and export.format in ("text", "agent"):
        message = (
            f"{prompt.name} has variables, which a {export.format} export would leave unfilled"
        )
        remedy = "Use the format python, json or typescript, or render() the loaded prompt."
        raise PromptkitError(export.problem(message, remedy))
    return prompt


def _judge(
    file: ExportFile,
    project: Assembler,
    lockfiles: Collection[Lockfile],
    prompts: Mapping[str, Prompt],
) -> ExportFile:
    """The state of an export that does not hold what it should."""
    if file.found is None:
        return file._replace(state="missing")
    recorded = {lock.exports[file.path] for lock in lockfiles if file.path in lock.exports}
    if sha256(file.found) in recorded:
        return file._replace(state="stale")
    export, content = file.export, file.text
    for variant in (DEFAULT_VARIANT, *project.variant_paths(export.profile)):
        name = prompt_name(export.profile, variant)
        pins = [lock.pins[name] for lock in lockfiles if name in lock.pins]
        # The pin recognises a variant that was switched in and has been edited since.
        if variant != export.variant and (
            _renders_to(content, prompts[name], export)
            or any(is_rendering_of(content, export.format, pin) for pin in pins)
        ):
            return file._replace(state="switched", switched_to=variant)
    if not recorded:
        return file._replace(state="foreign")
    if _is_only_conflicted(content, file.wanted):
        return file._replace(state="conflicted")
    pinned = (lock.pins[file.prompt.name] for lock in lockfiles if file.prompt.name in lock.pins)
    return file._replace(state="edited", pin=next(pinned, None))


def _is_only_conflicted(content: str, wanted: str) -> bool:
    """Whether git left conflicts in an export, and nobody has added a line outside them."""
    stretches = re.split(CONFLICT_MARKER, content)
    if len(stretches) < len(re.split(CONFLICT_MARKER, wanted)) + 2:
        return False
    return {*"".join(stretches[::2]).splitlines()} <= {"", *wanted.splitlines()}


def _renders_to(content: str, prompt: Prompt, export: Export) -> bool:
    try:
        return content == render(prompt, export.format)
    except PromptkitError:
        return False  # A variant over an unreadable header has no agent rendering to match.


EDITABLE_FORMATS = ("text", "agent")
"""Those whose hand edits `absorb` can carry back."""

_UPDATE = "Run `promptkit pin update`."


def export_problem(file: ExportFile, project: Assembler, *, command: str = "pin update") -> Problem:
    """Why an export is not current. `command` is the one that takes `--force` to overwrite it."""
    name, overwrite = file.prompt.name, f"`promptkit {command} --force`"
    match file.state:
        case "missing":
            message = f"this export of {name} is missing"
            remedy = (
                f"{_UPDATE} If you moved or deleted it on purpose, first change `exports` in "
                f"{file.export.source.file}."
            )
        case "conflicted":
            message, remedy = f"this export of {name} has merge-conflict markers", _UPDATE
        case "switched":
            message = f"the variant {file.switched_to} is switched in for {name}"
            back = f"promptkit variant use {shlex.quote(file.export.profile)} default"
            remedy = f"Run `{back}` first."
        case "foreign":
            message = f"promptkit did not write this file, and it differs from {name}"
            remedy = f"Move it away or export elsewhere. To overwrite it, run {overwrite}."
            if file.export.format in EDITABLE_FORMATS:
                absorb = f"promptkit absorb {shlex.quote(file.shown)}"
                remedy = f"To take its text, run `{absorb}`. {remedy}"
        case "edited":
            notes = describe_invisible(file.wanted, file.text)
            message = "; ".join((f"this export of {name} was edited by hand", *notes))
            remedy = f"To discard the change, run {overwrite}."
            homes = listing(_homes_of_edit(file, project))
            if file.export.format in EDITABLE_FORMATS:
                remedy = (
                    f"To carry it into {homes or 'the sources'}, run `promptkit absorb`. {remedy}"
                )
            elif homes:
                message += ", and `promptkit absorb` cannot keep the bytes of generated code"
                remedy = f"Make the edit in {homes}, then run {overwrite}."
        case _:
            message, remedy = f"this export of {name} is out of date", _UPDATE
    return file.problem(message, remedy)


def _homes_of_edit(file: ExportFile, project: Assembler) -> list[str]:
    """The source files that hold the lines which the export changes."""
    prompt, homes = file.prompt, []
    header, text = read_back(file.text, file.export.format)
    wanted_header, wanted_text = read_back(file.wanted, file.export.format)
    if as_seen(header) != as_seen(wanted_header):
        if prompt.variant != DEFAULT_VARIANT:
            homes.append(project.variant_paths(prompt.profile)[prompt.variant])
        elif part := project.header_part(project.profile(prompt.profile)):
            homes.append(part.path)

    # A prompt without a header may start with a block that `read_back` takes for one.
    skipped = prompt.text.count("\n") - wanted_text.count("\n")
    ends = list(itertools.accumulate(part.text.count("\n") for part in prompt.parts))
    differing: list[Part] = []
    for lines in changed_lines(wanted_text, text):
        # Inserted lines belong with the line above them.
        edited = lines or range(max(lines.start - 1, 0), max(lines.start, 1))
        first, last = (
            min(bisect.bisect_right(ends, line + skipped), len(ends) - 1)
            for line in (edited[0], edited[-1])
        )
        differing += prompt.parts[first : last + 1]
    # A fragment that was edited since the pin differs from the export for that reason alone.
    pinned = {part.sha256 for part in file.pin.parts} if file.pin else set()
    homes += [part.path for part in [p for p in differing if p.sha256 in pinned] or differing]
    return [project.tree.show(path) for path in dict.fromkeys(homes)]
