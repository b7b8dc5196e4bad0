"""The files in pins/proofs/: for each prompt, how its latest change was judged."""

from typing import Literal, TypeAlias, get_args
from urllib.parse import unquote

import attrs

from promptkit.compose.layout import PROOFS, file_name
from promptkit.evidence.records import Record
from promptkit.files.stored import StoredFormat, structure
from promptkit.files.tree import Tree

_FORMAT = StoredFormat(
    version=1,
    if_damaged="Restore it from git, or run `promptkit prove` again.",
    if_conflicted="Neither side proves the merged prompt. Run `promptkit prove` again.",
)
_MOST_EARLIER = 10

ProofVerdict: TypeAlias = Literal[
    "worse", "failing", "inconclusive", "untested", "accepted", "passing", "no-worse", "better"
]
"""From the worst to the best."""
PASSES: tuple[ProofVerdict, ...] = ("accepted", "passing", "no-worse", "better")


def rank_of(verdict: ProofVerdict) -> int:
    """Lower is worse."""
    return get_args(ProofVerdict).index(verdict)


@attrs.frozen(kw_only=True)
class CostChange:
    """A cost for each trial on both sides. The rest are shares: -0.25 is a quarter less."""

    baseline: float
    candidate: float
    relative: float
    low: float
    high: float


@attrs.frozen(kw_only=True)
class Flip:
    """A test that passed more often on one side."""

    test: str
    baseline: int
    candidate: int
    trials: int
    """The passes are out of this many, the repeats that gave a result on both sides."""
    failed_trial: str
    """One that failed where the other side passed, for `promptkit eval show`."""
    baseline_trial: str
    candidate_trial: str
    """That trial and its partner, by side."""


@attrs.frozen(kw_only=True)
class Contrast:
    """What a proof keeps of a comparison in rounds. The fields are as in its result."""

    verdict: Literal["worse", "inconclusive", "no-worse", "better"]
    """`worse` also if a test was broken outright, whatever the mean says."""
    margin: float
    difference: float
    low: float
    high: float
    confidence: float
    rounds: int
    broken: tuple[str, ...]
    flipped: tuple[Flip, ...]
    """The first few, the greatest loss first."""
    flips: int
    tokens: CostChange | None
    dollars: CostChange | None


@attrs.frozen(kw_only=True)
class AgentResult:
    """How one agent did on its tests, with all of its prompts as they were changed."""

    agent: str
    """The prompt under test."""
    before: dict[str, str | None]
    """The base's fingerprint of each prompt that a trial used. None for one that is new."""
    record: Record
    """The changed side's trials, and the tests, code and set-up that both sides ran on."""
    contrast: Contrast | None
    """None if only new prompts were at stake, so that the base was not run."""
    seen: dict[str, int]
    """The agent and each prompt whose change the trials saw, with how many tests did."""
    unseen: dict[str, str]
    """The changed prompts that were loaded, but of whose change no trial saw all, and why."""


@attrs.frozen(kw_only=True)
class Proof:
    """The verdict on one prompt's change from exactly one fingerprint to another."""

    name: str
    before: str | None
    """None for a new prompt."""
    after: str
    verdict: ProofVerdict
    reason: str | None = None
    """The user's, if it was accepted. Otherwise what the figures do not say."""
    overrides: ProofVerdict | None = None
    """The verdict that these bytes had when they were accepted."""
    results: tuple[AgentResult, ...] = ()
    """Of each agent that loaded it."""
    is_finished: bool = True
    """False if a limit or an error stopped it, so that the same command resumes."""
    earlier: tuple[str, ...] = attrs.field(default=(), eq=False)
    """The last few fingerprints from which an unbroken line of proofs leads to `before`."""

    @property
    def ok(self) -> bool:
        return self.verdict in PASSES

    @property
    def tested_by(self) -> list[AgentResult]:
        """The results whose trials saw this change."""
        return [result for result in self.results if self.name in result.seen]

    def replacing(self, old: "Proof | None") -> "Proof":
        """With the line of proofs that `old` ends, if this one continues it."""
        line = [*old.earlier, old.before, old.after] if old else []
        start = line[: line.index(self.before)] if self.before in line else []
        return attrs.evolve(self, earlier=tuple(filter(None, start))[-_MOST_EARLIER:])

    def dumps(self) -> str:
        return _FORMAT.dumps(attrs.asdict(self))


def proof_path(prompt: str) -> str:
    return f"{PROOFS}/{file_name(prompt)}.json"


def proved_names(tree: Tree) -> list[str]:
    return [unquote(file[:-5]) for file in tree.entries(PROOFS) if file.endswith(".json")]


def read_proof(tree: Tree, prompt: str) -> Proof | None:
    if (data := tree.read(proof_path(prompt))) is None:
        return None
    with _FORMAT.reading(data, tree.show(proof_path(prompt))) as (_, document):
        return structure(document, Proof)
