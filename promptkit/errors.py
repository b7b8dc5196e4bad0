"""The error family. Every error is a list of problems, each with a place and a remedy."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, TypeVar

import attrs

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

MAX_PROBLEMS = 100


@attrs.frozen
class Problem:
    """One thing that is wrong, where it is, and what to do about it."""

    message: str
    remedy: str
    file: str | None = attrs.field(default=None, kw_only=True)
    line: int | None = attrs.field(default=None, kw_only=True)
    key: str | None = attrs.field(default=None, kw_only=True)
    severity: Literal["error", "warning"] = attrs.field(default="error", kw_only=True)

    @property
    def place(self) -> str:
        """`file:line`, or as much of it as is known."""
        return ":".join(str(part) for part in (self.file, self.line) if part)

    @property
    def headline(self) -> str:
        """Everything but the remedy."""
        return ": ".join(part for part in (self.place, self.key, self.message) if part)

    def __str__(self) -> str:
        return f"{self.headline}\n  {self.remedy}" if self.remedy else self.headline


class FileReport(NamedTuple):
    """What validation found in one file."""

    path: str
    problems: tuple[Problem, ...]

    @property
    def ok(self) -> bool:
        return all(problem.severity != "error" for problem in self.problems)


class PromptkitError(Exception):
    """The base of every error that promptkit raises for bad input or a failed check."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__(*self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class UnknownPrompt(PromptkitError, LookupError):
    """No profile or variant has the name that was asked for."""


class CheckFailed(PromptkitError):
    """The input was understood, and a gate refused it. The command line exits 1, not 2."""


class PinMismatch(CheckFailed):
    """A prompt differs from its pin, or has none."""


def gather(action: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Apply `action` to every item, and raise all their problems as one error.

    The error keeps its class where all failures share one.
    """
    results = []
    problems: dict[Problem, None] = {}
    kinds = set()
    for item in items:
        try:
            results.append(action(item))
        except PromptkitError as error:
            kinds.add(type(error))
            problems.update(dict.fromkeys(error.problems))
            if len(problems) >= MAX_PROBLEMS:
                break
    if problems:
        raise (kinds.pop() if len(kinds) == 1 else PromptkitError)(*problems)
    return results


def raise_errors(problems: Iterable[Problem]) -> None:
    """Raise those of `problems` that are errors, if any are."""
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise PromptkitError(*errors)


def missing_extra(extra: str, purpose: str) -> PromptkitError:
    remedy = f'In a checkout of promptkit, run `pip install ".[{extra}]"`.'
    return PromptkitError(Problem(f"{purpose} needs the `{extra}` extra", remedy))


def nearest(word: str, choices: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    """The choice that `word` is most likely a misspelling of, whatever its letter case."""
    import difflib

    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=cutoff)
    return folded[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A remedy for a misspelt name: the nearest choice, else the choices."""
    choices = list(choices)
    if match := nearest(word, choices):
        return f"Did you mean {match!r}?"
    return f"Choose from: {listing(choices, most=20)}." if choices else "There are none."


def listing(names: Iterable[str], *, most: int = 8) -> str:
    """Names for a sentence, cut short after `most`."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def first_of_each(
    items: Iterable[_Item], kind: Callable[[_Item], str], *, most: int
) -> tuple[list[_Item], dict[str, int]]:
    """Up to `most` items of each kind, in order, and how many of each kind were left out."""
    counts: dict[str, int] = {}
    kept = []
    for item in items:
        key = kind(item)
        counts[key] = counts.get(key, 0) + 1
        if counts[key] <= most:
            kept.append(item)
    return kept, {key: count - most for key, count in counts.items() if count > most}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
