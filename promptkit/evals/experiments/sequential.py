"""Judging two sides round by round, with an interval that stays valid whenever the rounds stop.

A round runs every test once on each side. The verdict is about these tests and no others: the
change in their mean chance to pass. tests/benchmarks/calibration.md has the proof.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import attrs

from promptkit.errors import Problem, plural
from promptkit.evals.experiments.paired import (
    TOLERATED_ERRORS,
    Decided,
    compare_runs,
    side_of,
    trial_errors,
    unused_settings,
)
from promptkit.evals.experiments.reach import Reach
from promptkit.evals.experiments.series import (
    ResumeState,
    Series,
    Slot,
    SlotStage,
    Stopped,
    StoredBaseline,
    Tolerance,
    is_scripted,
    open_series,
    summarise_stored,
)
from promptkit.evals.experiments.statistics import (
    Difference,
    Interval,
    Outcomes,
    Verdict,
    check_margin,
    check_outcomes,
    verdict_of,
)
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.runner.execute import DROPPED
from promptkit.evals.runner.options import Observer
from promptkit.evals.runner.plan import Plan
from promptkit.evidence.policy import MARGIN

RISK = 0.05
"""The chance that one end of the interval is ever wrong."""
MOST_EXTRA_PAIRS = 10

_USUAL_LIMIT = 2_500
# A proof's verdict stands, so it must seldom refuse a harmless edit, or give up on one.
_PROOF_LIMIT = 5_000
_PROOF_RISK_OF_WORSE = 0.02
_TIE: tuple[Outcomes, bool] = ([False], False)
"""No difference, and no sign that a loss could have been seen."""
_AT_WORST = "It counts at its worst for either verdict."
_RESUMING = "The same command resumes, and runs it again unless the prompt may be its cause."


@attrs.frozen(kw_only=True)
class Decision:
    """The candidate's chance to pass minus the baseline's, from -1 to 1, averaged over tests."""

    verdict: Verdict
    difference: float
    """The plain mean. Stopping as soon as it is clear makes it overstate a change."""
    low: float
    high: float
    """Each end is wrong at most 5% of the time, so together they make a 90% interval."""
    rounds: int
    tests: int
    broken: tuple[str, ...]
    """Tests that the candidate was shown to break, whatever the mean says."""
    suspects: tuple[str, ...]
    """Tests that look broken, for which the trials ran out before that could be settled."""

    @property
    def ok(self) -> bool:
        """Whether the candidate was shown to be fit to replace the baseline."""
        return self.verdict in ("better", "no-worse") and not (self.broken or self.suspects)


def compare_rounds(
    baseline: Mapping[str, Sequence[bool]],
    candidate: Mapping[str, Sequence[bool]],
    margin: float = MARGIN,
) -> Decision:
    """Return the first decision that the rounds reach, or `inconclusive` after the last.

    The sides are as for `compare_outcomes`, and position N of every list is round N. Only whole
    rounds count, so the shortest list sets their number. The trials must be independent, and in
    an order that does not depend on how they came out.
    """
    check_margin(margin)
    check_outcomes(baseline, candidate)
    tests = list(baseline)
    rounds = Rounds(tests, margin)
    for index in range(min(len(side[test]) for side in (baseline, candidate) for test in tests)):
        rounds.add([([baseline[test][index]], candidate[test][index]) for test in tests])
        if rounds.settled:
            break
    for test in rounds.suspects if rounds.settled else ():
        later = baseline[test][rounds.count :], candidate[test][rounds.count :]
        for before, after in zip(*later, strict=False):
            if rounds.is_suspect(test):
                rounds.add_extra_pair(test, before, after)
    return rounds.decision()


def stored_a_round(stored: int) -> int:
    """How many baseline trials of each test a round averages, when this many are stored in all."""
    return min(max(stored // 300, 1), 4)


class Rounds:
    """The evidence so far. Add whole rounds until it is `settled`, then pairs for `suspects`."""

    def __init__(
        self, tests: Sequence[str], margin: float, risk: float = RISK, *, for_proof: bool = False
    ) -> None:
        self.intervals: list[Interval] = []
        """After each round."""
        self.tests = tests
        self._margin = margin
        self._low = _LowerBound(len(tests), margin or 0.1, risk)
        risk_of_worse = _PROOF_RISK_OF_WORSE if for_proof else risk
        self._high = _LowerBound(len(tests), 2 * margin or 0.1, risk_of_worse)
        self._total = 0.0
        self._could_lose = False
        self._against = dict.fromkeys(tests, 1.0)
        self._at_worst = dict.fromkeys(tests, 1.0)
        """What `_against` would be if every trial with no result had spoken against the test."""
        self._proof_of_breaking = len(tests) / RISK
        self._extra_pairs = dict.fromkeys(tests, 0)

    @property
    def count(self) -> int:
        return len(self.intervals)

    @property
    def interval(self) -> Interval:
        return self.intervals[-1] if self.intervals else Interval(-1.0, 1.0)

    @property
    def settled(self) -> bool:
        return verdict_of(self.interval, self._margin) != "inconclusive"

    @property
    def suspects(self) -> tuple[str, ...]:
        return tuple(filter(self.is_suspect, self.tests))

    def is_suspect(self, test: str) -> bool:
        undecided = self._at_worst[test] > 1 and self._against[test] < self._proof_of_breaking
        return undecided and self._extra_pairs[test] < MOST_EXTRA_PAIRS

    def add(self, results: Sequence[tuple[Outcomes, bool | None]]) -> None:
        """For each test, one or more baseline trials and the candidate's one.

        A trial with no result takes, for each end of the interval, the value that is worst for it.
        """
        least, most = [], []
        for test, (baseline, candidate) in zip(self.tests, results, strict=True):
            passes, unknown = sum(map(bool, baseline)), sum(o is None for o in baseline)
            least.append(bool(candidate) - (passes + unknown) / len(baseline))
            most.append((candidate is None or bool(candidate)) - passes / len(baseline))
            self._could_lose |= passes > 0
            if candidate is not None and not unknown:
                self._total += least[-1]
            self._weigh(test, baseline, candidate)
        self.intervals.append(Interval(self._low.add(least), -self._high.add([-d for d in most])))

    def add_extra_pair(self, test: str, baseline: bool | None, candidate: bool | None) -> None:
        """It was run because of how the test looked, so it stays out of the interval."""
        self._extra_pairs[test] += baseline is not None and candidate is not None
        self._weigh(test, [baseline], candidate)

    def decision(self) -> Decision:
        verdict = verdict_of(self.interval, self._margin)
        return Decision(
            verdict="inconclusive" if verdict == "no-worse" and not self._could_lose else verdict,
            difference=self._total / (self.count * len(self.tests) or 1),
            low=self.interval.low,
            high=self.interval.high,
            rounds=self.count,
            tests=len(self.tests),
            broken=tuple(t for t in self.tests if self._against[t] >= self._proof_of_breaking),
            suspects=self.suspects if self.settled else (),
        )

    def _weigh(self, test: str, baseline: Outcomes, candidate: bool | None) -> None:
        """Bet that the test fell from 95% to 5%. Unless it fell, the bet cannot expect to win."""
        if self._against[test] < self._proof_of_breaking:
            passed = sum(outcome is None or bool(outcome) for outcome in baseline) / len(baseline)
            factor = (0.1 + 1.8 * passed) * (0.1 if candidate else 1.9)
            self._at_worst[test] *= factor
            if candidate is not None and None not in baseline:
                self._against[test] *= factor


class _LowerBound:
    """A betting bound for the mean over tests of differences that lie between -1 and 1.

    It is valid because the bet and each guess depend on earlier rounds alone. The constants, and
    the `gap` that the bet is sized for, affect only how soon it decides.
    """

    def __init__(self, tests: int, gap: float, risk: float) -> None:
        self._gap = gap
        self._rounds = 0
        self._gain = math.log(risk)
        self._stake = self._noise = 0.0
        self._totals, self._squares = [0.0] * tests, [0.0] * tests

    def add(self, differences: Sequence[float]) -> float:
        """The bound after this round."""
        variance = (self._noise + 1) / (self._rounds * len(differences) + 12)
        bet = min(0.9, self._gap / (variance + 0.6 * self._gap))
        for test, difference in enumerate(differences):
            total, guess = self._totals[test], 0.0
            if total:
                # The test's mean so far, shrunk to zero where it may be noise. The cap keeps the
                # logarithm's argument positive.
                shrunk = max(total**2 - self._squares[test], 0) / (total * self._rounds)
                guess = min(shrunk, 0.95 / bet - 1)
            self._gain += bet * guess + math.log1p(bet * (difference - guess))
            self._noise += (difference - guess) ** 2
            self._totals[test] += difference
            self._squares[test] += difference**2
        self._rounds += 1
        self._stake += bet * len(differences)
        return max(-1.0, self._gain / self._stake)


def usual_limit(tests: int, *, for_proof: bool = False) -> int:
    """The default for `max_trials`. A large suite still gets three rounds."""
    return max(_PROOF_LIMIT if for_proof else _USUAL_LIMIT, 3 * 2 * tests)


async def compare_in_rounds(
    plan: Plan, resume: ResumeState, observer: Observer, margin: float, reach: Reach
) -> Decided:
    """As `decide`, in a series of its own."""
    async with open_series(plan, resume, observer, "compare") as series:
        result = await decide(series, "", plan, margin, RISK, reach)
        if not result.stopped:
            series.finish()
        return result


async def decide(
    series: Series, name: str, plan: Plan, margin: float, risk: float, reach: Reach | None = None
) -> Decided:
    """The plan has one repeat of a baseline and a candidate. `reach` gets the judged trials."""
    stage, reach = await series.stage(name, plan), reach or Reach(plan)
    rounds = Rounds([case.key for case in plan.cases], margin, risk, for_proof=plan.for_proof)
    contest = _Contest(series, stage, reach, rounds)
    stopped = None
    try:
        await contest.play()
    except Stopped as stop:
        stopped = stop
    cause = stopped.cause if stopped else None
    runs, decision, confidence = stage.end(cause), contest.rounds.decision(), 1 - 2 * risk
    later = range(2, decision.rounds + 1)
    tied = [
        attrs.evolve(t, repeat=n) for t in reach.trials[1] if t.test in plan.ties for n in later
    ]
    before, after = (attrs.evolve(runs[arm], trials=(*reach.trials[arm], *tied)) for arm in (0, 1))
    usual = compare_runs(
        plan, before, after, margin=margin, rounds=decision.rounds or 1, cost_confidence=confidence
    )
    unseen = {name: getattr(usual, name) for name in attrs.fields_dict(Difference)}
    return Decided(
        **attrs.asdict(decision),
        p_value=None,
        tests_needed=None,
        margin=margin,
        confidence=confidence,
        baseline=side_of(plan, 0, runs[0]),
        candidate=side_of(plan, 1, runs[1]),
        left_out=plan.left_out,
        time_ms=usual.time_ms,
        tokens=usual.tokens,
        dollars=usual.dollars,
        spent=runs[0].spent + runs[1].spent,
        flipped=usual.flipped,
        problems=tuple(_problems(plan, runs, stopped)),
        intervals=tuple((low, high) for low, high in contest.rounds.intervals),
        stopped=cause,
        stored=summarise_stored(contest.spent),
        independent=not is_scripted(plan),
        unseen=attrs.evolve(Difference(**unseen), p_value=None) if decision.rounds else None,
    )


class _Contest:
    def __init__(self, series: Series, stage: SlotStage, reach: Reach, rounds: Rounds) -> None:
        self.rounds = rounds
        self.spent: list[StoredBaseline] = []
        self._reach = reach
        self._series = series
        self._stage = stage
        self._tests = rounds.tests
        self._ties = reach.plan.ties
        self._numbers: Counter[tuple[int, str]] = Counter()
        self._trials = self._errors = 0

    async def play(self) -> None:
        # Fixed beforehand: how many trials one test has left may depend on how they came out.
        depth = min(len(self._series.stock.get(test, ())) for test in self._tests)
        group = stored_a_round(depth * len(self._tests))
        while not (self.rounds.settled or self._is_lost()) or self._reach.needs_round():
            await self._round(group if self.rounds.count < depth // group else 1)
            if self._ties.issuperset(self._tests) or self._reach.is_in_vain():
                return
        while not self._is_lost() and (suspects := self.rounds.suspects):
            slots = [self._next(arm, test) for test in suspects for arm in (0, 1)]
            trials = iter(await self._stage.fill(slots, Tolerance(0)))
            for test, before, after in zip(suspects, trials, trials, strict=True):
                self.rounds.add_extra_pair(test, _result(before), _result(after))

    def _is_lost(self) -> bool:
        """A proof needs no more trials once it cannot pass. A comparison goes on to say why."""
        decision = self.rounds.decision()
        return self._reach.plan.for_proof and (decision.verdict == "worse" or bool(decision.broken))

    async def _round(self, group: int) -> None:
        number, slots = self.rounds.count + 1, []
        for index, test in enumerate(self._tests):
            # A tie is known without trials. It is run once, so that the record has every test.
            arms = [1] * (number == 1) if test in self._ties else (*[0] * group, 1)
            own = [self._next(arm, test) for arm in arms]
            # Each side goes first in turn, so that neither always meets a cold cache.
            slots += own if (index + number) % 2 else own[::-1]
        self._trials += len(slots)
        # An error in the first round may be a test that never gives a result.
        tolerance = Tolerance(TOLERATED_ERRORS * self._trials - self._errors if number > 1 else 0)
        trials: dict[tuple[int, str], list[Trial]] = {}
        for slot, trial in zip(slots, await self._stage.fill(slots, tolerance), strict=True):
            trials.setdefault((slot.arm, slot.test), []).append(trial)
            self._errors += trial.outcome == "error" and trial.error != DROPPED
        for (arm, test), (first, *_) in trials.items():
            for side in (0, 1) if test in self._ties else (arm,):
                self._reach.trials[side].append(attrs.evolve(first, repeat=number))
        self.rounds.add(
            [
                _TIE
                if t in self._ties
                else ([*map(_result, trials[0, t])], _result(trials[1, t][0]))
                for t in self._tests
            ]
        )
        if not all(own[0].reused for own in trials.values()):
            self._series.executor.observer.judged(number, *self.rounds.interval)

    def _next(self, arm: int, test: str) -> Slot:
        """The test's next slot on a side. The baseline's take stored trials while there are any."""
        self._numbers[arm, test] += 1
        stored = None
        if arm == 0 and (stock := self._series.stock.get(test)):
            self.spent.append(stock.pop())
            stored = self.spent[-1].origin
        return Slot(arm, test, self._numbers[arm, test], stored)


def _result(trial: Trial) -> bool | None:
    return None if trial.outcome == "error" else trial.outcome == "passed"


def _problems(plan: Plan, runs: Sequence[Run], stopped: Stopped | None) -> Iterator[Problem]:
    yield from dict.fromkeys(problem for run in runs for problem in unused_settings(run))
    if plan.ties:
        message = (
            f"both sides send the same for {len(plan.ties):,} of {plural(len(plan.cases), 'test')}"
        )
        yield Problem(message, "Such a test is run once, and counts as a tie.", severity="warning")
    if stopped and stopped.cause == "errors":
        errors = [*trial_errors(plan, runs, _RESUMING)]
        # The error that ended the run says why, and has the remedy.
        yield from (p for p in stopped.problems if not any(p.message in e.message for e in errors))
        yield from errors
        return
    yield from stopped.problems if stopped else ()
    for problem in trial_errors(plan, runs, _AT_WORST):
        yield attrs.evolve(problem, severity="warning")
