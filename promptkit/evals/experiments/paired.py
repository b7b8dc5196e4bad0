"""The result of a comparison, and working it out from the trials of two runs, pair by pair."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Literal, TypeAlias

import attrs

from promptkit.errors import Problem
from promptkit.evals.experiments.statistics import CONFIDENCE, Difference, judge, ratio_interval
from promptkit.evals.results.runs import Run, Spent, Trial
from promptkit.evals.runner.plan import Plan
from promptkit.evidence.proofs import CostChange, Flip

TOLERATED_ERRORS = 0.02
"""The share of an experiment's trials that may go wrong by chance."""

StopCause: TypeAlias = Literal["max-trials", "token-budget", "max-cost", "errors"]


@attrs.frozen(kw_only=True)
class Side:
    """The baseline or the candidate. The counts are of trials."""

    label: str
    prompt_sha256: str
    model: str
    scripted: bool
    """Whether any reply came from a script. Such results say nothing about a model."""
    run: int | None = None
    """Its id in the store; None if nothing had to be run."""
    passed: int = 0
    failed: int = 0
    errors: int = 0
    not_run: int = 0
    reused: int = 0

    @property
    def trials(self) -> int:
        return self.passed + self.failed + self.errors + self.not_run


@attrs.frozen(kw_only=True)
class Comparison(Difference):
    """A difference in pass rate, with where it came from and what it costs."""

    margin: float
    confidence: float
    baseline: Side
    candidate: Side
    left_out: int
    """Selected tests that are for another profile."""
    time_ms: CostChange | None = None
    tokens: CostChange | None = None
    dollars: CostChange | None = None
    """All three are the agent's, and None unless measured on both sides for two tests."""
    spent: Spent = attrs.field(factory=Spent)
    """By this call, so nothing for what was resumed or reused."""
    flipped: tuple[Flip, ...] = ()
    """The greatest loss first."""
    also_differ: tuple[str, ...] = ()
    """The other prompts that trials loaded, and that are not the same on both sides."""
    unreached: str | None = None
    """Why the trials say nothing of a difference between the sides, if they do not."""
    lacked_skills: tuple[str, ...] = ()
    """Those that only the candidate was without, so that `worse` says that they help."""
    trials_with_skills: int = 0
    """The baseline's trials that loaded one of those."""
    problems: tuple[Problem, ...] = ()
    """Why trials gave no result, and as warnings, what limits the conclusion."""

    @property
    def complete(self) -> bool:
        """Whether every trial passed or failed."""
        return not any(side.errors or side.not_run for side in (self.baseline, self.candidate))


@attrs.frozen(kw_only=True)
class StoredTrials:
    """The baseline trials that were taken from earlier runs. Times are in UTC, as ISO 8601."""

    trials: int
    oldest: str
    newest: str


@attrs.frozen(kw_only=True)
class Decided(Comparison):
    """A comparison that was run in rounds. Its verdict and interval are about these tests.

    `confidence` is that of `low` and `high`, and of the costs. `unseen` has a 95% interval.
    """

    scope: Literal["suite"] = "suite"
    rounds: int
    intervals: tuple[tuple[float, float], ...] = attrs.field(repr=False)
    """`low` and `high` after each round."""
    broken: tuple[str, ...]
    """Tests that the candidate was shown to break, whatever the mean says."""
    suspects: tuple[str, ...]
    """Tests that look broken, for which the trials ran out before that could be settled."""
    stopped: StopCause | None
    """Why it is unfinished. The same call then resumes it."""
    stored: StoredTrials | None
    independent: bool
    """False if the replies are scripted. The verdict then has no guarantee."""
    unseen: Difference | None
    """The usual comparison of the same trials, which is about tasks that have no test."""

    @property
    def ok(self) -> bool:
        return super().ok and not (self.broken or self.suspects)

    @property
    def complete(self) -> bool:
        """Whether neither errors nor a limit on tokens or dollars stopped it."""
        return self.stopped in (None, "max-trials")


_Pairs = Sequence[tuple[Trial, Trial]]


def compare_runs(
    plan: Plan,
    baseline: Run,
    candidate: Run,
    *,
    margin: float,
    rounds: int,
    cost_confidence: float = CONFIDENCE,
) -> Comparison:
    """Both runs are of this many rounds of the plan's tests, and may lack trials."""
    numbers = range(1, rounds + 1)
    before, after = _with_result(baseline), _with_result(candidate)
    slots = [[(case.key, repeat) for repeat in numbers] for case in plan.cases]

    def outcomes(
        trials: dict[tuple[str, int], Trial], test: list[tuple[str, int]]
    ) -> list[bool | None]:
        return [_passed(trials[slot]) if slot in trials else None for slot in test]

    difference = judge(
        [(outcomes(before, test), outcomes(after, test)) for test in slots], margin, CONFIDENCE
    )
    if difference.ok and (retried := _too_many_retries(baseline, candidate)):
        trials = (
            attrs.evolve(t, outcome="error", error=retried) if t.retried else t
            for t in candidate.trials
        )
        candidate = attrs.evolve(candidate, trials=tuple(trials))
        return compare_runs(
            plan, baseline, candidate, margin=margin, rounds=rounds, cost_confidence=cost_confidence
        )
    paired = [[(before[s], after[s]) for s in test if s in before and s in after] for test in slots]
    flips = filter(None, map(_flip, paired))
    if plan.for_proof and len(paired) == 1:  # A proof is about just this test, so rounds will do.
        paired = [[pair] for pair in paired[0]]
    return Comparison(
        **attrs.asdict(difference),
        margin=margin,
        confidence=CONFIDENCE,
        left_out=plan.left_out,
        baseline=side_of(plan, 0, baseline),
        candidate=side_of(plan, 1, candidate),
        time_ms=_change(paired, lambda trial: trial.duration_ms, cost_confidence),
        tokens=_change(paired, lambda trial: trial.tokens or None, cost_confidence),
        dollars=_change(paired, lambda trial: trial.cost, cost_confidence),
        spent=baseline.spent + candidate.spent,
        flipped=tuple(sorted(flips, key=lambda f: (f.candidate - f.baseline) / f.trials)),
        problems=tuple(dict.fromkeys(_problems(plan, (baseline, candidate)))),
    )


def _too_many_retries(baseline: Run, candidate: Run) -> str | None:
    """Trying a side's slow or erring trials again until they finish would hide its failures."""
    before, after = (
        sum(t.retried for t in _with_result(run).values()) for run in (baseline, candidate)
    )
    if after - before <= TOLERATED_ERRORS * (baseline.planned + candidate.planned):
        return None
    counts = f"{after:,} of its trials and {before:,} of the baseline's"
    return f"{counts} gave a result only when they were run again"


def _with_result(run: Run) -> dict[tuple[str, int], Trial]:
    return {(trial.test, trial.repeat): trial for trial in run.trials if trial.outcome != "error"}


def _passed(trial: Trial) -> bool:
    return trial.outcome == "passed"


def side_of(plan: Plan, arm: int, run: Run) -> Side:
    return Side(
        label=plan.label_of(arm),
        prompt_sha256=run.prompt_sha256,
        model=run.model,
        scripted=run.scripted,
        run=run.id,
        passed=run.passed,
        failed=run.failed,
        errors=run.errors,
        not_run=run.planned - len(run.trials),
        reused=sum(trial.reused for trial in run.trials),
    )


def _flip(pairs: _Pairs) -> Flip | None:
    lost = [pair for pair in pairs if _passed(pair[0]) > _passed(pair[1])]
    gained = [pair for pair in pairs if _passed(pair[0]) < _passed(pair[1])]
    if len(lost) == len(gained):
        return None
    before, after = max(lost, gained, key=len)[0]
    return Flip(
        test=before.test,
        baseline=sum(_passed(before) for before, _ in pairs),
        candidate=sum(_passed(after) for _, after in pairs),
        trials=len(pairs),
        failed_trial=(after if _passed(before) else before).id,
        baseline_trial=before.id,
        candidate_trial=after.id,
    )


def _change(
    tests: Sequence[_Pairs], cost: Callable[[Trial], float | None], confidence: float
) -> CostChange | None:
    before, after = [], []
    for pairs in tests:
        costs = ((cost(baseline), cost(candidate)) for baseline, candidate in pairs)
        if known := [(b, c) for b, c in costs if b is not None and c is not None]:
            before.append(fmean(b for b, _ in known))
            after.append(fmean(c for _, c in known))
    if any(sum(map(bool, side)) < 2 for side in (before, after)):
        return None
    low, high = ratio_interval(before, after, confidence)
    return CostChange(
        baseline=fmean(before),
        candidate=fmean(after),
        relative=fmean(after) / fmean(before) - 1,
        low=low - 1,
        high=high - 1,
    )


def _problems(plan: Plan, runs: Sequence[Run]) -> Iterator[Problem]:
    remedy = "With --reuse, only such trials run again."
    if any(trial.retried and trial.error for run in runs for trial in run.trials):
        remedy = "Compare without --reuse."
    yield from trial_errors(plan, runs, remedy)
    for run in runs:
        yield from unused_settings(run)
        if run.stopped:
            yield Problem(f"the comparison was stopped: {run.stopped}", "--reuse resumes.")


def trial_errors(plan: Plan, runs: Sequence[Run], remedy: str) -> Iterator[Problem]:
    """One for each distinct error, with the sides that have it. `runs` are of the first arms."""
    by_error: dict[str | None, dict[str, Trial]] = {}
    for arm, run in enumerate(runs):
        for trial in (trial for trial in run.trials if trial.outcome == "error"):
            by_error.setdefault(trial.error, {}).setdefault(plan.label_of(arm), trial)
    for error, examples in by_error.items():
        first = next(iter(examples.values()))
        where = f"See `promptkit eval show {first.id}`."
        yield Problem(f"{' and '.join(examples)}: {first.test}: {error}", f"{where} {remedy}")


def unused_settings(run: Run) -> Iterator[Problem]:
    for setting, why in run.not_applied.items():
        remedy = "The result says nothing about what was not applied."
        yield Problem(f"not applied: {setting} ({why})", remedy, severity="warning")
