"""Printing. Data goes to stdout and talk to stderr, and no text can steer the terminal."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import attrs

from promptkit.errors import MAX_PROBLEMS, FileReport, Problem, plural
from promptkit.files.text import split_lines, visible

NO_PROFILES = "No profiles yet. Write one as profiles/NAME.yaml."

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class Invocation:
    """What the error boundary needs to know of the options, wherever they were given."""

    root: Path | None = None
    json: bool = False


def show(text: str = "", *, colour: str | None = None, err: bool = False) -> None:
    text, stream = visible(text), sys.stderr if err else sys.stdout
    if colour and stream.isatty() and not os.environ.get("NO_COLOR"):
        import typer

        typer.secho(text, fg=colour, err=err)
    else:
        stream.write(text + "\n")
        stream.flush()


def say(text: str, root: Path | None = None) -> None:
    """Talk, on stderr."""
    show(_with_root(text, root), err=True)


def show_report(text: str, root: Path | None = None) -> None:
    """Prose with indented diffs in it."""
    for line in text.split("\n"):
        if diff := re.match(r" +([-+@])", line):
            show(line, colour=_DIFF_COLOURS[diff[1]])
        else:
            show(line if line.startswith("   ") else _with_root(line, root))


def show_diff(title: str, notes: Iterable[str], diff: str) -> None:
    """A title, with notes and a line diff indented below it."""
    lines = (*(f"{note}\n" for note in notes), *split_lines(diff))
    show_report("  ".join((f"{title}\n", *lines)))


def show_json(value: object) -> None:
    def plain(other: Any) -> object:
        return os.fspath(other) if isinstance(other, os.PathLike) else public_fields(other)

    sys.stdout.write(json.dumps(value, indent=2, default=plain) + "\n")
    sys.stdout.flush()


def public_fields(value: Any) -> dict[str, Any]:
    return attrs.asdict(value, recurse=False, filter=lambda field, _: field.name[0] != "_")


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str | int]]) -> None:
    """Aligned columns. A heading that starts with `>` is aligned to the right."""

    def cell(value: str | int) -> str:
        return f"{value:,}" if isinstance(value, int) else visible(re.sub(r"[\n\t]+", " ", value))

    table = [[heading.removeprefix(">") for heading in headings], *([*map(cell, r)] for r in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = zip(headings, row, widths, strict=True)
        aligned = (text.rjust(w) if head[:1] == ">" else text.ljust(w) for head, text, w in cells)
        show("  ".join(aligned).rstrip())


def report(problems: Sequence[Problem], root: Path | None = None, *, err: bool = True) -> None:
    for problem in problems:
        colour = "red" if problem.severity == "error" else "yellow"
        show(f"{problem.severity}: {problem.headline}", colour=colour, err=err)
        show(f"  {_with_root(problem.remedy, root)}", err=err)
    if err and len(problems) >= MAX_PROBLEMS:
        say("There may be more: fix these first.")


def _with_root(text: str, root: Path | None) -> str:
    """Make the commands that `text` suggests work from where the user stands."""
    if root is None:
        return text
    return text.replace("`promptkit ", f"`promptkit --root {shlex.quote(str(root))} ")


def show_validation(reports: Sequence[FileReport], noun: str, *, json: bool) -> NoReturn:
    """Print the problems of validated files, and exit 1 if any is an error."""
    ok = all(file.ok for file in reports)
    if json:
        files = [{"path": f.path, "ok": f.ok, "problems": f.problems} for f in reports]
        show_json({"ok": ok, "files": files})
    else:
        problems = list(dict.fromkeys(problem for file in reports for problem in file.problems))
        report(problems, err=False)
        show(f"Checked {plural(len(reports), noun)}: {tally(problems)}.")
    sys.exit(0 if ok else 1)


def tally(problems: Sequence[Problem]) -> str:
    errors = sum(problem.severity == "error" for problem in problems)
    return f"{plural(errors, 'error')}, {plural(len(problems) - errors, 'warning')}"
