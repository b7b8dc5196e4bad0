"""Which variant of a profile leads on a model, and whether that lead is clear."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

import attrs

from promptkit.compose.prompt import name_without
from promptkit.evals.report.standings import Measures, Standing, pass_rate_interval
from promptkit.evals.report.window import Subject
from promptkit.evals.results.runs import Run

LeadDoubt = Literal["not-pinned", "other-tests", "errors", "tie", "noise"]


@attrs.frozen(kw_only=True)
class Ranking:
    """A profile's variants on one model, harness and set of tests, less the same packs."""

    best: tuple[Run, ...]
    """Several, if they tie."""
    others: tuple[Run, ...]
    """From the highest pass rate down."""
    missing: tuple[Run, ...]
    """The results of variants that ran some of these tests, but not this very set."""
    doubt: LeadDoubt | None
    """Why the lead is not clear."""

    @property
    def clear(self) -> bool:
        """Whether all ran on today's pins and tests, and one interval lies above the others."""
        return self.doubt is None


def rank_variants(
    standings: Iterable[Standing],
    measures: Mapping[int, Measures],
    pinned_now: Mapping[int, bool | None],
) -> Iterator[Ranking]:
    """A ranking wherever two variants of a profile met one model, and one has a verdict."""
    contests: dict[Subject, dict[frozenset[str], list[Standing]]] = {}
    for standing in standings:
        profile = name_without(standing.run.profile, standing.run.without)
        contest = contests.setdefault(Subject.of(standing.run)._replace(prompt=profile), {})
        contest.setdefault(standing.tests, []).append(standing)

    def score(run: Run) -> tuple[bool, float]:
        return _has_verdict(run), run.pass_rate

    for contest in contests.values():
        for entrants in contest.values():
            runs = sorted((standing.run for standing in entrants), key=score, reverse=True)
            missing = _missing(entrants, (each for own in contest.values() for each in own))
            if not _is_worth_ranking(entrants, missing):
                continue
            best = tuple(run for run in runs if score(run) == score(runs[0]))
            doubt: LeadDoubt | None
            if any(pinned_now[run.id] is False for run in runs):
                doubt = "not-pinned"
            elif missing or any(standing.outdated for standing in entrants):
                doubt = "other-tests"
            else:
                doubt = _doubt([measures[run.id] for run in runs], len(best))
            absent = tuple(standing.run for standing in missing)
            yield Ranking(best=best, others=tuple(runs[len(best) :]), missing=absent, doubt=doubt)


def _is_worth_ranking(entrants: Sequence[Standing], missing: Sequence[Standing]) -> bool:
    """After a suite has changed, its ranking is that of the variants that were run again."""
    first = entrants[0]
    if not any(_has_verdict(standing.run) for standing in entrants):
        return False
    rivals = [s for s in missing if s.run.whole_suite and s.run.suite == first.run.suite]
    if first.outdated and any(_has_verdict(s.run) and not s.outdated for s in rivals):
        return False
    return len(entrants) > 1 or (first.run.whole_suite and not first.outdated and bool(rivals))


def _has_verdict(run: Run) -> bool:
    return run.errors < run.planned


def _missing(entrants: Sequence[Standing], everyone: Iterable[Standing]) -> list[Standing]:
    """Of each other variant, the result that shares the most tests with theirs, if any does."""
    tests, present = entrants[0].tests, {standing.run.prompt for standing in entrants}
    others = (s for s in everyone if s.run.prompt not in present and s.tests & tests)
    closest_last = sorted(others, key=lambda standing: len(standing.tests & tests))
    return list({standing.run.prompt: standing for standing in closest_last}.values())


def _doubt(ranked: Sequence[Measures], leaders: int) -> LeadDoubt | None:
    leader, *rivals = ranked
    low, _ = pass_rate_interval(leader.rate, leader.tests)

    def is_behind(rate: float) -> bool:
        return pass_rate_interval(rate, leader.tests)[1] < low

    # A trial that erred might have passed.
    if any(rival.errors and rival.best_rate >= leader.rate for rival in rivals):
        return "errors"
    if leaders > 1:
        return "tie"
    if not all(is_behind(rival.rate) for rival in rivals):
        return "noise"
    return None if all(is_behind(rival.best_rate) for rival in rivals) else "errors"
