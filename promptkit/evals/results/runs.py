"""Runs, their trials and analyses, as they are stored and returned.

Version 2 added `scope`, `proposal` and `problems`, and the keys of `_ROW_DEFAULTS`.
Earlier records of version 2 lack `stopped`, and in their rows `dollars`, `also_differ` and
`unreached`.
"""

import os
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import Any, Literal

import attrs

from promptkit.cases.case import Case
from promptkit.cases.config import NO_MODEL
from promptkit.compose.prompt import prompt_name
from promptkit.errors import plural
from promptkit.evals.harness.base import UNREAD_MODEL
from promptkit.evals.models.prices import total_cost
from promptkit.evals.scoring import Finding, Score, context_reads
from promptkit.evals.transcript import ModelCall, Transcript
from promptkit.tools import TASK

IMPORT = "import"
"""The purpose of a run that holds an imported conversation."""
NOT_SCORED = "it was imported without --test or --rules"
"""The `error` of a conversation that nothing was asked of, and which therefore did not pass."""

_MOST_SHOWN = 50


@attrs.frozen(kw_only=True)
class LoadedContext:
    """A context file that was read, and how early."""

    path: str
    call: int
    """The number of the tool call that read it, from 1."""
    at_ms: int | None


@attrs.frozen(kw_only=True)
class Trial:
    """One run of one test. `promptkit eval show ID` prints its conversation."""

    id: str
    test: str
    """The test's path from the tests folder."""
    test_id: str
    category: str
    repeat: int
    model: str
    outcome: Literal["passed", "failed", "error"]
    error: str | None
    findings: tuple[Finding, ...]
    reused: bool
    """Whether the transcript came from the store. Its times and tokens are then the original's."""
    duration_ms: int
    """Without the wait for a simulated user."""
    model_ms: int
    tool_ms: int
    events: int
    approvals: int
    """Permission prompts, whether granted or denied."""
    context: tuple[LoadedContext, ...]
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cost: float | None = None
    """Of the agent's model calls, in dollars. None if the price or a token count is unknown."""
    user_tokens: int = 0
    user_cost: float | None = 0.0
    """Both are of the model that played the user."""
    grader_tokens: int = 0
    grader_cost: float | None = attrs.field()
    """Both were spent in this run on grading it."""
    unpriced: tuple[str, ...] = ()
    """The models for want of whose price this run's cost of it is unknown."""
    not_applied: dict[str, str] = attrs.field(factory=dict, hash=False)
    """The settings that had no effect on it, and why."""
    outage: bool = False
    retried: bool = False
    """Both as in `Transcript`."""
    test_sha256: str | None = None
    """Of what the test did and asserted. None in a store before version 4."""
    renders: dict[str, tuple[str, ...]] = attrs.field(factory=dict, hash=False)
    """As in a transcript."""
    texts_read: dict[str, tuple[str, ...]] = attrs.field(factory=dict, hash=False)
    """As in `Transcript`, for every harness. Empty in a store before version 5."""
    skill_files: dict[str, tuple[str, ...]] = attrs.field(factory=dict, hash=False)
    """For each skill among those, the files that it read or ran, with SKILL.md if loaded."""

    @grader_cost.default
    def _free_unless_graded(self) -> float | None:
        return None if self.grader_tokens else 0.0

    @property
    def tokens(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)

    @property
    def spent_tokens(self) -> int:
        """What this run paid for, and so what counts against a token budget."""
        return self.grader_tokens + (0 if self.reused else self.tokens + self.user_tokens)

    @property
    def spent_cost(self) -> float | None:
        """The same in dollars, which counts against `max_cost`."""
        return total_cost([self.grader_cost, *(() if self.reused else (self.cost, self.user_cost))])

    @property
    def verdict(self) -> str:
        """The outcome; or `unscored`, for an imported conversation that nothing was asked of."""
        return "unscored" if self.error == NOT_SCORED else self.outcome

    @property
    def reasons(self) -> list[str]:
        """Why it did not pass: its error, or the findings that failed it."""
        findings = [f"{f.type}: {f.message}" for f in self.findings if f.decisive]
        return [self.error] if self.error else findings

    def __str__(self) -> str:
        lines = [f"{self.test}: {self.outcome} (promptkit eval show {self.id})", *self.reasons]
        return "\n  ".join(lines)


@attrs.frozen(kw_only=True)
class Spent:
    """What was paid for, graders included. `Spent()` is nothing, and two can be added."""

    trials: int = 0
    """New ones."""
    tokens: int = 0
    cost: float | None = 0.0
    """In dollars. None if any part is unknown."""
    unpriced: tuple[str, ...] = attrs.field(default=(), eq=False)
    """The models for want of whose price the cost is unknown."""

    @classmethod
    def of(cls, trials: Collection[Trial]) -> "Spent":
        return cls(
            trials=sum(not trial.reused for trial in trials),
            tokens=sum(trial.spent_tokens for trial in trials),
            cost=total_cost(trial.spent_cost for trial in trials),
            unpriced=tuple(sorted({model for trial in trials for model in trial.unpriced})),
        )

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(
            trials=self.trials + other.trials,
            tokens=self.tokens + other.tokens,
            cost=total_cost([self.cost, other.cost]),
            unpriced=tuple(sorted({*self.unpriced, *other.unpriced})),
        )


@attrs.frozen(kw_only=True, repr=False)
class Run:
    """The trials of one prompt. Every count is of trials, so a repeated test counts each time."""

    id: int = 0
    started_at: str
    """In UTC, as ISO 8601."""
    purpose: str
    prompt: str
    profile: str
    variant: str
    without: tuple[str, ...] = attrs.field()
    """The optional packs that were left out."""
    model_family: str | None
    prompt_sha256: str
    settings_sha256: str
    tools_sha256: str | None = None
    files_sha256: str | None = None
    fingerprint: str | None = None
    """The prompt's. None for an import, and for a run that release 0.1.0 stored."""
    pinned: bool
    git_commit: str | None
    model: str
    """Several, with commas between them, where the tests chose their own."""
    scripted: bool
    """Whether any reply came from a script. Such results say nothing about a model."""
    harness: str
    suite: str | None
    whole_suite: bool = False
    """Whether it had all of the suite's tests, or without a suite, all of the project's."""
    planned: int
    left_out: int
    """Tests that are for another profile."""
    stopped: str | None = "it did not finish"
    """Why some of the planned trials were not run."""
    duration_ms: int = 0
    trials: tuple[Trial, ...] = ()

    @without.default
    def _without_in_name(self) -> tuple[str, ...]:
        """Earlier releases stored them only in the prompt's name."""
        _, _, packs = self.prompt.partition(f"{prompt_name(self.profile, self.variant)} without ")
        return tuple(packs.split(", ")) if packs else ()

    @property
    def passed(self) -> int:
        return self._count("passed")

    @property
    def failed(self) -> int:
        return self._count("failed")

    @property
    def errors(self) -> int:
        return self._count("error")

    @property
    def pass_rate(self) -> float:
        """From 0 to 1, of the planned trials: an error or a trial that never ran is no pass."""
        return self.passed / self.planned if self.planned else 0.0

    @property
    def ok(self) -> bool:
        return self.passed == self.planned

    @property
    def spent(self) -> Spent:
        return Spent.of(self.trials)

    @property
    def flaky(self) -> tuple[str, ...]:
        """The tests that both passed and failed."""
        outcomes = {test: {t.outcome for t in trials} for test, trials in self.by_test().items()}
        return tuple(test for test, seen in outcomes.items() if seen >= {"passed", "failed"})

    @property
    def not_applied(self) -> dict[str, str]:
        """The settings that had no effect on some trial, and why."""
        return {key: why for trial in self.trials for key, why in trial.not_applied.items()}

    @property
    def played_by(self) -> str:
        """`on MODEL`; or `in HARNESS`, if no model is known to have been used."""
        return f"in {self.harness}" if self.model == NO_MODEL else f"on {self.model}"

    @property
    def headline(self) -> str:
        subject = f"{self.prompt} {self.played_by}" + " (scripted)" * self.scripted
        counts = f"{self.passed:,} of {plural(self.planned, 'trial')} passed"
        return f"{subject}: {counts}" + f"; {self.stopped}" * bool(self.stopped)

    def __str__(self) -> str:
        """The headline, and each trial that did not pass with its reasons."""
        troubled = [str(trial) for trial in self.trials if trial.outcome != "passed"]
        more = [f"... and {len(troubled) - _MOST_SHOWN:,} more"] * (len(troubled) > _MOST_SHOWN)
        return "\n".join([self.headline, *troubled[:_MOST_SHOWN], *more])

    # pytest shows the message of `assert run.ok, run` by its repr.
    __repr__ = __str__

    def by_test(self) -> dict[str, list[Trial]]:
        groups: dict[str, list[Trial]] = {}
        for trial in self.trials:
            groups.setdefault(trial.test, []).append(trial)
        return groups

    def by_category(self) -> dict[str, dict[str, int]]:
        """Each category's `passed` and `total`."""
        counts: dict[str, dict[str, int]] = {}
        for trial in self.trials:
            count = counts.setdefault(trial.category, {"passed": 0, "total": 0})
            count["passed"] += trial.outcome == "passed"
            count["total"] += 1
        return counts

    def _count(self, outcome: str) -> int:
        return sum(trial.outcome == outcome for trial in self.trials)


def new_trial_id() -> str:
    return os.urandom(5).hex()


def timestamp() -> str:
    """The present time, as `Run.started_at` holds it."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def build_trial(
    trial_id: str, case: Case, transcript: Transcript, score: Score, *, model: str
) -> Trial:
    """A first, fresh trial of `case`, played or imported. `model` is the fallback."""
    requests = [event for event in transcript.events if isinstance(event, ModelCall)]
    calls = dict(transcript.tool_calls())
    waited = _total(call.duration_ms for call in transcript.user_calls) or 0
    numbers = {event: number for number, event in enumerate(calls, 1)}
    return Trial(
        id=trial_id,
        test=case.key,
        test_id=case.id,
        category=case.category,
        repeat=1,
        model=NO_MODEL if UNREAD_MODEL in transcript.not_applied else transcript.model or model,
        outcome=score.outcome,
        error=score.error,
        findings=score.findings,
        reused=False,
        duration_ms=max((transcript.duration_ms or 0) - waited, 0),
        model_ms=_total(request.duration_ms for request in requests) or 0,
        # A task's time is that of the calls inside it.
        tool_ms=_total(call.duration_ms for call in calls.values() if call.tool != TASK) or 0,
        events=len(transcript.events),
        approvals=sum(call.permission in ("granted", "denied") for call in calls.values()),
        context=tuple(
            LoadedContext(path=path, call=numbers[event], at_ms=calls[event].at_ms)
            for path, event in (context_reads(transcript) if calls else ())
        ),
        input_tokens=_total(request.input_tokens for request in requests),
        output_tokens=_total(request.output_tokens for request in requests),
        cached_tokens=_total(request.cached_tokens for request in requests),
        user_tokens=sum(call.tokens for call in transcript.user_calls),
        not_applied=transcript.not_applied,
        renders=transcript.renders,
        outage=transcript.outage,
        retried=transcript.retried,
        test_sha256=case.fingerprint(),
    )


def _total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


FORMAT_VERSION = 2

_ROW_DEFAULTS: dict[str, Any] = {
    "packs": [],
    "bytes": None,
    "tokens": None,
    "time_ms": None,
    "flipped": None,
    "sequential": None,
}


def upgraded(analysis: dict[str, Any]) -> dict[str, Any]:
    """An analysis of any version, with every key of the present one. None is "not recorded"."""
    added = dict.fromkeys(("dollars", "also_differ", "unreached"))
    rows = [added | row for row in analysis["rows"]]
    analysis = {"stopped": None, **analysis, "rows": rows}
    if analysis["version"] > 1:
        return analysis
    is_ablation, runs = analysis["kind"] == "ablate", analysis["runs"]

    def row(number: int, old: dict[str, Any]) -> dict[str, Any]:
        # Only its label tells that a row left out several packs.
        role = "joint" if ", " in old["label"] else "screen"
        return {
            **_ROW_DEFAULTS,
            "role": role if is_ablation else "comparison",
            "ok": old["verdict"] in ("identical", "better", "no-worse", "drop"),
            "confidence": analysis.get("confidence"),
            "runs": runs[:1] + runs[number : number + 1],
            **old,
        }

    rows = [row(number, old) for number, old in enumerate(analysis["rows"], 1)]
    return {"scope": "tasks", "proposal": None, "problems": [], **analysis, "rows": rows}
