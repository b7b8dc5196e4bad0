"""Comparisons and costs in words and figures: for the terminal, a pull request and a CI server."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime

from promptkit.cases.config import NO_MODEL
from promptkit.errors import listing, plural
from promptkit.evals.experiments.paired import Comparison, Decided, Side, StoredTrials
from promptkit.evals.experiments.series import SeriesSummary
from promptkit.evals.experiments.statistics import CONFIDENCE, Difference
from promptkit.evals.report.result_files import element, junit_suite, properties
from promptkit.evals.results.runs import Spent
from promptkit.evals.runner.options import PlanSummary
from promptkit.evidence.proofs import CostChange
from promptkit.files.text import code_span, dollars, table

MOST_ROWS = 20

_Row = tuple[str | int, ...]


def describe_side(side: Side, *, with_model: bool = True) -> str:
    name = f"{side.label.removesuffix(f' on {side.model}')} ({side.prompt_sha256[:12]})"
    if not with_model or side.model == NO_MODEL:
        return name
    scripted = " (scripted replies, not a model's)" if side.scripted else ""
    return f"{name} on {side.model}{scripted}"


def describe_sides(result: Comparison) -> list[str]:
    """The baseline and the candidate. Identical ones used no model."""
    with_model = result.verdict != "identical"
    return [describe_side(s, with_model=with_model) for s in (result.baseline, result.candidate)]


def describe_points(difference: float, low: float, high: float) -> str:
    return f"{difference * 100:+z.1f} [{low * 100:+z.1f}, {high * 100:+z.1f}]"


def describe_change(change: CostChange | None) -> str:
    return f"{change.relative:+z.1%} [{change.low:+z.1%}, {change.high:+z.1%}]" if change else "-"


def describe_age(time: str) -> str:
    minutes = max(0, int((datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds() / 60))
    for unit, length in (("day", 24 * 60), ("hour", 60)):
        if minutes >= 2 * length:
            return plural(minutes // length, unit)
    return plural(minutes, "minute")


def describe_stored(stored: StoredTrials) -> str:
    ages = dict.fromkeys(map(describe_age, (stored.newest, stored.oldest)))
    return (
        f"{plural(stored.trials, 'stored baseline trial')}, {' to '.join(ages)} old. "
        "They mislead if the model has changed since."
    )


def describe_spent(spent: Spent, quote: Callable[[str], str] = str) -> str:
    """One or two sentences. `quote` is for names."""
    if spent.cost is None and not spent.tokens:
        return "No tokens were reported, so the cost is unknown."
    return f"Used {_tokens_and_cost(spent.tokens, spent.cost, [*map(quote, spent.unpriced)])}"


def describe_estimate(plan: PlanSummary) -> str:
    if plan.tokens is None:
        return "With no stored trial to go by, the tokens and their cost are unknown."
    amount = _tokens_and_cost(plan.tokens, plan.cost, plan.unpriced)
    if plan.is_floor:
        return f"Going by the prompt's size, the floor for all those trials is {amount}"
    return f"Going by stored trials, that is about {amount}" if plan.tokens else f"That is {amount}"


def _tokens_and_cost(tokens: int, cost: float | None, unpriced: Sequence[str]) -> str:
    count = plural(tokens, "token")
    if cost is not None:
        return f"{count}, which cost {dollars(cost)}."
    if not unpriced:
        return f"{count}. The cost is unknown, since some calls reported no usable counts."
    said = f"{count}."
    if NO_MODEL in unpriced:
        said += " To price the function's own calls, name its model with --model."
    if named := [model for model in unpriced if model != NO_MODEL]:
        said += f" The price of {listing(named)} is unknown; `prices` in eval.yaml gives one."
    return said


def describe_series(series: SeriesSummary) -> Iterator[str]:
    """What an experiment in rounds has already, and what limits it besides trials."""
    if series.token_budget:
        yield f"It also stops once {series.token_budget:,} tokens are spent."
    if series.max_cost:
        yield f"It also stops once {dollars(series.max_cost)} is spent."
    if graded := series.graded_tests:
        yield f"Each trial of {plural(graded, 'test')} with a rubric also calls the grader."
    if simulated := series.simulated_tests:
        models = listing(series.user_models)
        yield f"Each trial of {plural(simulated, 'test')} also calls {models} to play the user."
    if series.resumed_since:
        age = describe_age(series.resumed_since)
        yield f"Resuming after {plural(series.resumed_trials, 'trial')}, begun {age} ago."
    if series.stored:
        yield f"It draws first on {describe_stored(series.stored)}"


def figures(result: Comparison) -> Iterator[_Row]:
    """A name, the baseline's value, the candidate's, and the change at `result.confidence`."""
    before, after = result.baseline, result.candidate
    passed = (
        f"{s.passed:,} of {s.trials - s.not_run:,} run"
        if s.not_run or not s.trials
        else f"{s.passed:,}/{s.trials:,} ({s.passed / s.trials:.1%})"
        for s in (before, after)
    )
    change = f"{describe_points(result.difference, result.low, result.high)} points"
    if (p := result.p_value) is not None:
        change += f", p = {p:.3f}" if p >= 0.001 else ", p < 0.001"
    yield "passed", *passed, change
    if time := result.time_ms:
        seconds = (f"{ms / 1000:,.2f} s" for ms in (time.baseline, time.candidate))
        yield "time a trial", *seconds, describe_change(time)
    if tokens := result.tokens:
        counts = f"{tokens.baseline:,.0f}", f"{tokens.candidate:,.0f}"
        yield "tokens a trial", *counts, describe_change(tokens)
    if cost := result.dollars:
        yield "cost a trial", dollars(cost.baseline), dollars(cost.candidate), describe_change(cost)
    yield "errors", before.errors, after.errors, ""
    if before.not_run or after.not_run:
        yield "not run", before.not_run, after.not_run, ""


def flips(result: Comparison) -> list[_Row]:
    return [
        (f.test, f"{f.baseline}/{f.trials}", f"{f.candidate}/{f.trials}", f.failed_trial)
        for f in result.flipped[:MOST_ROWS]
    ]


def verdict(result: Comparison, quote: Callable[[str], str] = str) -> str:
    """The verdict with its reason, and what it says of a skill that the candidate lacked."""
    if not result.lacked_skills or result.verdict == "identical":
        return _verdict(result, quote)
    skills = " with ".join(map(quote, result.lacked_skills))
    return f"{_verdict(result, quote)} {_whether_it_helps(result, f'the skill {skills}')}"


def _whether_it_helps(result: Comparison, skill: str) -> str:
    if result.complete and not result.trials_with_skills:
        return f"No trial loaded {skill}, so only its description was tested."
    if result.verdict == "worse":
        return f"So {skill} helps: fewer trials pass without it."
    if result.verdict == "better":
        return f"So {skill} does harm: more trials pass without it."
    if isinstance(result, Decided) and result.broken:
        return f"So {skill} helps on {plural(len(result.broken), 'test')}."
    if result.ok:
        return f"So {skill} does not help by as much as {result.margin * 100:g} points."
    return f"So it is not known whether {skill} helps."


def _verdict(result: Comparison, quote: Callable[[str], str]) -> str:
    if result.unreached:
        return f"{result.verdict}: {quote(result.unreached)}."
    if not isinstance(result, Decided):
        return f"{result.verdict}: {_reason(result)}"
    tests = "this 1 test" if result.tests == 1 else f"these {result.tests:,} tests"
    trials = plural(result.baseline.trials + result.candidate.trials, "trial")
    average = " on average" if result.broken and result.verdict != "worse" else ""
    ending = ""
    if result.ok:
        ending = " No test was shown broken."
    elif result.broken:
        ending = f" Not passed: it broke {plural(len(result.broken), 'test')}."
    elif result.suspects:
        ending = f" Not passed: it may have broken {plural(len(result.suspects), 'test')}."
    return (
        f"{result.verdict}{average} on {tests}: {_estimate(result, result.confidence)}, "
        f"after {plural(result.rounds, 'round')} ({trials}).{ending}"
    )


def notes(result: Comparison, quote: Callable[[str], str] = str) -> list[str]:
    """What qualifies the verdict. `quote` is for names."""
    others = listing(map(quote, result.also_differ), most=MOST_ROWS)
    found = [f"The sides also differ in {others}, which trials loaded."] if others else []
    if isinstance(result, Decided) and not result.unreached:
        found += notes_on_rounds(result, quote)
        found += [describe_stop(result.stopped) + _ruled_out(result)] if result.stopped else []
    return found


def _reason(result: Comparison) -> str:
    tests, margin = plural(result.tests, "test"), f"{result.margin * 100:g} points"
    if result.verdict == "identical":
        return "the same bytes, settings and model. Nothing was run."
    if result.verdict in ("better", "worse"):
        return f"on {tests}, the interval excludes zero."
    if result.verdict == "no-worse":
        return f"on {tests}, the interval excludes a loss of {margin}."
    if not result.complete:
        return "some trials gave no result. Each end of the interval takes them at their worst."
    if not result.baseline.passed:
        return "the baseline passed no trial, so no loss could be seen."
    needed = result.tests_needed
    remedy = f"About {needed:,} like these would settle it." if needed else "Widen --margin."
    return (
        f"{tests} cannot rule out a loss of {margin}. {remedy} "
        "For a verdict on just these tests, add --decide."
    )


def notes_on_rounds(result: Decided, quote: Callable[[str], str] = str) -> Iterator[str]:
    if unseen := result.unseen:
        needed = f"; that takes about {unseen.tests_needed:,} tests" if unseen.tests_needed else ""
        open_question = unseen.verdict == "inconclusive"
        status = f"Not settled{needed}." if open_question else f"That suggests {unseen.verdict}."
        yield f"On tasks that you have no test for: {_estimate(unseen, CONFIDENCE)}. {status}"
    for what, names in (("Broken outright", result.broken), ("May be broken", result.suspects)):
        if names:
            yield f"{what}: {listing([*map(quote, names)], most=MOST_ROWS)}."
    if (extra := result.candidate.trials - result.rounds * result.tests) > 0 and result.rounds:
        yield (
            f"The pass rates include trials outside the rounds ({extra:,} of the candidate's), "
            "such as reruns of a test that looked broken. The difference leaves them out."
        )
    if not result.stopped and result.verdict == "inconclusive":
        yield "The baseline passed no trial, so no loss could be seen."
    if result.stored:
        yield f"Spent {describe_stored(result.stored)}"


def describe_stop(cause: str) -> str:
    if cause == "errors":
        return "Stopped by trials that erred. The same command resumes."
    return f"Stopped at --{cause}. The same command resumes."


def _ruled_out(result: Decided) -> str:
    if result.verdict != "inconclusive" or result.low == -1:
        return ""
    return (
        f" A loss of more than {-result.low * 100:.1f} points is ruled out, "
        f"but not one of {result.margin * 100:g}."
    )


def _estimate(result: Difference, confidence: float) -> str:
    ends = f"{result.low * 100:+z.1f}, {result.high * 100:+z.1f}"
    return f"{result.difference * 100:+z.1f} points [{confidence:.0%}: {ends}]"


def markdown(result: Comparison) -> str:
    baseline, candidate = map(code_span, describe_sides(result))
    blocks = [
        f"### promptkit eval compare: {'passed' if result.ok else 'not passed'}",
        f"**{verdict(result, code_span)}**",
        *notes(result, code_span),
        f"- Baseline: {baseline}\n- Candidate: {candidate}",
    ]
    if result.verdict != "identical":
        change = f"Change, with its {result.confidence:.0%} interval"
        blocks.append(_table(("", "Baseline", "Candidate", change), figures(result)))
        blocks.append(describe_spent(result.spent, code_span))
    if result.flipped:
        rows = ((code_span(str(test)), *rest) for test, *rest in flips(result))
        blocks.append(_table(("Flipped test", "Baseline", "Candidate", "Failed trial"), rows))
    if (more := len(result.flipped) - MOST_ROWS) > 0:
        blocks.append(f"And {more:,} more.")
    if problems := result.problems[:MOST_ROWS]:
        blocks.append("\n".join(f"- {p.severity}: {code_span(p.headline)}" for p in problems))
    return "\n\n".join(blocks) + "\n"


def _table(headings: Sequence[str], rows: Iterable[_Row]) -> str:
    return table(headings, ([*map(str, row)] for row in rows))


def junit(result: Comparison) -> bytes:
    """One test case for the verdict, and one that fails for each test that broke outright."""
    names = "verdict", "difference", "low", "high", "margin"
    details = [properties({name: getattr(result, name) for name in names})]
    if not (result.complete and result.ok):
        message = " ".join([verdict(result), *notes(result)])
        details.append(element("failure" if result.complete else "error", message=message))
    if result.problems:
        details.append(element("system-err", text="\n".join(map(str, result.problems))))
    cases = [element("testcase", *details, classname="compare", name="verdict")]
    for test in result.broken if isinstance(result, Decided) else ():
        failure = element("failure", message="the candidate broke this test outright")
        cases.append(element("testcase", failure, classname="compare", name=test, file=test))
    baseline, candidate = describe_sides(result)
    return junit_suite(f"{candidate} against {baseline}", cases)
