"""The arguments of `find`, which are a language of their own."""

from itertools import takewhile
from typing import NamedTuple

from promptkit.evals.shell.commands import Command, from_words

_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_MOST_PATTERNS = 30


class Search(NamedTuple):
    """What one call of `find` looks for, and what it does with it."""

    folders: list[str]
    names: list[str]
    runs: list[Command]
    negates: bool
    deletes: bool
    writes: bool

    def patterns(self, below: str = "") -> list[str]:
        """What it finds at the top of its folders, or `below` that."""
        return [f"{folder}/{below}{name}" for folder in self.folders for name in self.names or "*"]


def read_find(command: Command) -> Search:
    given = [word for word in command.arguments if word not in ("-H", "-L", "-P")]
    folders = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), given))
    words, names, runs, tests = iter(given[len(folders) :]), [], [], set()
    for word in words:
        if word in _RUNS:
            run = list(takewhile(lambda word: word not in (";", "+"), words))
            inner = from_words(run, Command("", folder=command.folder, piped=True))
            # A `find` that runs `find` is not followed down.
            runs.append(Command("", guessed=True) if inner.program == "find" else inner)
        elif word in ("-name", "-iname"):
            names.append(next(words, "*"))
        else:
            tests.add(word)
    return Search(
        folders[:_MOST_PATTERNS] or ["."],
        names[:_MOST_PATTERNS],
        runs,
        negates=not tests.isdisjoint(("!", "-not")),
        deletes="-delete" in tests,
        writes=any(test.startswith(("-fprint", "-fls")) for test in tests),
    )
