"""Judging the checks on what the agent answered, and on the documents that it consulted."""

import fnmatch
import posixpath
import re
from collections.abc import Iterator

from promptkit.cases import checks, phrases
from promptkit.cases.case import Case
from promptkit.evals.scoring.findings import Finding
from promptkit.evals.scoring.timeline import Step, Timeline
from promptkit.evals.shell.commands import Command
from promptkit.evals.shell.paths import SEARCHERS

_LEAST_COVERAGE = 0.8
_NO_LINES_SHOWN = ("lLcq", "--files", "--files-with-matches", "--count", "--quiet")
_CODE_BLOCK = re.compile(r"(?ms)^[ \t>]*(`{3,}|~{3,})[ \t]*([\w+#-]*).*?(?:^[ \t>]*\1|\Z)")
_PROSE = ("md", "markdown", "txt", "text", "rst")
_LANGUAGES = {
    "yaml": ("yaml", "yml"),
    "json": ("json", "jsonc", "json5"),
    "command": ("sh", "bash", "zsh", "fish", "shell", "console", "powershell", "cmd", "text"),
}


def reads_files(check: checks.ReadsFiles, case: Case, timeline: Timeline) -> Iterator[Finding]:
    unread = [
        file for file in check.files if not any(_shows(step, file) for step in timeline.steps)
    ]
    if (len(check.files) - len(unread)) / len(check.files) < _LEAST_COVERAGE:
        yield Finding(f"never read {', '.join(unread)}", type="expected-file-not-read")


def mentions_phrase(check: checks.Mentions, case: Case, timeline: Timeline) -> Iterator[Finding]:
    if not phrases.mentions(_answer(timeline), check.phrase):
        yield Finding(f"the answer does not mention {check.phrase!r}", type="missing-mention")


def names_a_field(check: checks.NamesField, case: Case, timeline: Timeline) -> Iterator[Finding]:
    if not phrases.names_field(_answer(timeline), check.field):
        yield Finding(f"the answer lacks the field {check.field!r}", type="missing-field")


def has_a_section(check: checks.HasSection, case: Case, timeline: Timeline) -> Iterator[Finding]:
    if not phrases.has_section(_answer(timeline), check.title):
        yield Finding(f"the answer has no section {check.title!r}", type="missing-section")


def shows_example(check: checks.ShowsExample, case: Case, timeline: Timeline) -> Iterator[Finding]:
    languages = {tag.lower() for _, tag in _CODE_BLOCK.findall(_answer(timeline))}
    suffixes = {posixpath.splitext(path)[1][1:].lower() for path, _ in _written(timeline)}
    languages |= suffixes.difference(_PROSE, [""])
    fitting = languages if check.kind == "code" else {"", *_LANGUAGES.get(check.kind, [check.kind])}
    if languages.isdisjoint(fitting):
        yield Finding(f"the answer has no {check.kind} example", type="missing-example")


def _answer(timeline: Timeline) -> str:
    return "\n".join(text for _, text in (*timeline.replies, *_written(timeline)))


def _written(timeline: Timeline) -> Iterator[tuple[str, str]]:
    """The text that the agent put into files. What an edited file said before is not its work."""
    for file in timeline.transcript.changed_files or ():
        if file.created and file.text:
            yield file.path, file.text
    for step in timeline.actions:
        text = step.call.arguments.get("content") or step.call.arguments.get("newString")
        if step.writes and step.worked and isinstance(text, str):
            yield step.writes[0], text


def _shows(step: Step, file: str) -> bool:
    """Whether the call put text of the file, or of a file in that folder, before the agent."""
    if any(_is_within(path, file) for path in step.reads):
        return True
    searches = [
        command
        for command in step.commands
        if command.program in SEARCHERS and not command.has_option(*_NO_LINES_SHOWN)
    ]
    if step.call.status != "ok" or not (searches or step.traits.shows == "matches"):
        return False
    # A search names the file of each match, unless a command was given just one.
    found_in = re.findall(r"(?m)^([^:\n]+):", step.call.output)
    given = filter(None, map(_sole_file, searches))
    return any(_is_within(posixpath.normpath(path), file) for path in (*found_in, *given))


def _sole_file(search: Command) -> str | None:
    # The pattern is an operand too, and so is the 3 of `-A 3`.
    paths = [operand for operand in search.operands[1:] if re.search("[./]", operand)]
    return paths[0] if len(paths) == 1 and "*" not in paths[0] else None


def _is_within(path: str, wanted: str) -> bool:
    parts, wanted_parts = path.split("/"), wanted.split("/")
    # Where the workspace lies is not recorded, so an absolute path may enter it at any depth.
    starts = range(len(parts)) if posixpath.isabs(path) else [0]
    return any(
        len(parts) - start >= len(wanted_parts) and all(map(_same, wanted_parts, parts[start:]))
        for start in starts
    )


def _same(name: str, written: str) -> bool:
    return name == written or ("*" in written and fnmatch.fnmatchcase(name, written))
