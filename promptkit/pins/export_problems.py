"""Saying what is wrong with an export, and where a hand edit to one belongs."""

import bisect
import itertools
import shlex

from promptkit.compose.assembly import Assembler
from promptkit.compose.prompt import DEFAULT_VARIANT, Part
from promptkit.errors import Problem, listing
from promptkit.pins.exports import ExportFile
from promptkit.pins.formats import read_back
from promptkit.pins.invisible import as_seen, describe_invisible
from promptkit.pins.linediff import changed_lines

EDITABLE_FORMATS = ("text", "agent")
"""Those whose hand edits `absorb` can carry back."""

_UPDATE = "Run `promptkit pin update`."


def export_problem(file: ExportFile, project: Assembler, *, command: str = "pin update") -> Problem:
    """Why an export is not current. `command` is the one that takes `--force` to overwrite it."""
    name, overwrite = file.prompt.name, f"`promptkit {command} --force`"
    shown = project.tree.show(file.path)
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
            remedy = (
                f"Run `promptkit variant use {shlex.quote(file.export.profile)} default` first."
            )
        case "foreign":
            message = f"promptkit did not write this file, and it differs from {name}"
            remedy = f"Move it away or export elsewhere. To overwrite it, run {overwrite}."
            if file.export.format in EDITABLE_FORMATS:
                remedy = f"To take its text, run `promptkit absorb {shlex.quote(shown)}`. {remedy}"
        case "edited":
            content = (file.found or b"").decode(errors="replace")
            notes = describe_invisible(file.wanted, content)
            message = "; ".join((f"this export of {name} was edited by hand", *notes))
            remedy = f"To discard the change, run {overwrite}."
            homes = listing(_homes_of_edit(file, content, project))
            if file.export.format in EDITABLE_FORMATS:
                remedy = (
                    f"To carry it into {homes or 'the sources'}, run `promptkit absorb`. {remedy}"
                )
            elif homes:
                message += ", and `promptkit absorb` cannot keep the bytes of generated code"
                remedy = f"Make the edit in {homes}, then run {overwrite}."
        case _:
            message, remedy = f"this export of {name} is out of date", _UPDATE
    return Problem(message, remedy, file=shown)


def _homes_of_edit(file: ExportFile, content: str, project: Assembler) -> list[str]:
    """The source files that hold the lines which the export changes."""
    prompt, homes = file.prompt, []
    header, text = read_back(content, file.export.format)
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
