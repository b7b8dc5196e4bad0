"""The files in pins/evidence/: for each prompt, its latest run of each suite and set-up."""

from collections.abc import Iterable
from fractions import Fraction
from typing import TypedDict

import attrs

from promptkit.compose.layout import EVIDENCE, file_name
from promptkit.compose.prompt import Aspect, Identity
from promptkit.files.stored import StoredFormat, structure
from promptkit.files.tree import Tree

_FORMAT = StoredFormat(
    version=3,
    if_damaged="Restore it from git, or delete it and record again.",
    if_conflicted="Take one side of it, and record again if that is stale.",
)


class Count(TypedDict):
    """A test's trials."""

    passed: int
    total: int


@attrs.frozen(kw_only=True)
class Record:
    """A complete run with a real model, and hashes of what it ran on."""

    suite: str
    """Empty for all the tests of a project that has no suite."""
    model: str
    harness: str
    own_server: bool
    """Whether a base URL was given, so that nothing shows which model really answered."""
    recorded_at: str
    """When the oldest of its trials was run."""
    prompt_sha256: str
    settings_sha256: str
    tests_sha256: str
    workspace_sha256: str
    tests: dict[str, Count] = attrs.field()
    """By the test's path."""
    tools_sha256: str | None = None
    variables: tuple[str, ...] | None = None
    """Those that the prompt declared. This and the rest are None in a record of version 1."""
    limits_sha256: str | None = None
    subagents: dict[str, str | None] | None = None
    """The fingerprint of each other prompt that a trial used; None for a name that was none."""
    toolbox_sha256: str | None = None
    """Of the user's function, MCP servers and listed files. None if none of them took part."""
    host_version: str | None = None
    """Of the program that played the trials, if one did."""
    prompt_as: str | None = None
    """Where that program got the prompt: `project-file` or `system`."""
    user_model: str | None = None
    """The model that played the user, if one did. `tests_sha256` covers it and its prompt.
    New in version 3."""
    modules: dict[str, str] = attrs.field(factory=dict)
    """As in a transcript. This and the rest are new in version 3."""
    unread_model: str | None = None
    """The model that the run offered to a function which never asked for it."""
    sent_whole_tools: bool = False
    """False in earlier versions, whose builtin harness left out options such as `strict`."""
    files_sha256: str | None = None
    rendering_sha256: str | None = None
    listing_sha256: str | None = None
    """Of the names and descriptions of the project's skills. None if its agent is offered none."""
    lost: tuple[str, ...] = ()
    """The tests that always fail in it, and always passed in an earlier record."""
    lost_since: dict[str, str | None] = attrs.field(factory=dict)
    """That record's `fingerprints`."""

    @tests.validator
    def _check_counts(self, _: object, tests: dict[str, Count]) -> None:
        if not tests or not all(0 <= t["passed"] <= t["total"] > 0 for t in tests.values()):
            raise ValueError("its counts are impossible")

    def fingerprints(self, name: str) -> dict[str, str | None]:
        """Of the prompt under test, which has this name, and of each other that took part."""
        return {**(self.subagents or {}), name: self._ran(()).fingerprint}

    def differences(self, prompt: Identity) -> tuple[Aspect, ...]:
        """How a prompt differs from the one that ran."""
        return self._ran(prompt.variables).differences(prompt)

    def _ran(self, variables: tuple[str, ...]) -> Identity:
        """`variables` stand in for those that a record of version 1 lacks."""
        variables = variables if self.variables is None else self.variables
        return Identity(
            self.prompt_sha256,
            self.settings_sha256,
            variables,
            self.tools_sha256,
            self.files_sha256,
            self.rendering_sha256,
        )

    @property
    def function_file(self) -> str | None:
        """From the project's root, if a function of the user's played the trials."""
        return self.harness.rpartition(":")[0] or None

    @property
    def place(self) -> str | None:
        """`prompt_as`, which version 1 lacks: it knew one host, and one place."""
        return self.prompt_as or ("system" if self.harness == "opencode" else None)

    @property
    def setup(self) -> tuple[object, ...]:
        """What a later record must share with this one to replace it."""
        return self.suite, self.model, self.own_server, self.harness, self.place

    @property
    def pass_rate(self) -> float:
        """Each test weighs the same, also one that was run less often."""
        rates = [Fraction(test["passed"], test["total"]) for test in self.tests.values()]
        return float(sum(rates) / len(rates))


class _File(TypedDict):
    records: tuple[Record, ...]


def evidence_path(prompt: str) -> str:
    return f"{EVIDENCE}/{file_name(prompt)}.json"


def read_records(tree: Tree, prompt: str) -> list[Record]:
    """Oldest first."""
    path = evidence_path(prompt)
    if ":" in prompt and "/" not in prompt and tree.read(path) is None:
        path = f"{EVIDENCE}/{prompt}.json"  # Release 0.1 stored it so.
    if (data := tree.read(path)) is None:
        return []
    with _FORMAT.reading(data, tree.show(path)) as (_, document):
        return [*structure(document, _File)["records"]]


def dump_records(records: Iterable[Record]) -> str:
    return _FORMAT.dumps({"records": [*map(attrs.asdict, records)]})
