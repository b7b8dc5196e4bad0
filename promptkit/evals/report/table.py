"""The current results as Markdown, for a README."""

from promptkit.errors import Problem, PromptkitError, plural, suggest
from promptkit.evals.report.standings import Group, Measures, Standing
from promptkit.evals.report.summary import Report
from promptkit.files.text import code_span, table

_HEADINGS = (
    *("Prompt", "Model", ">Pass rate", ">95% interval", ">Trials passed", ">Errors"),
    *(">Median time", "sha256", "Date"),
)


def results_table(report: Report, *, suite: str | None = None) -> str:
    """A table for each set of tests, or only for `suite`. Raises if there would be none."""
    if not report.results:
        remedy = "Finish a run of one of the project's prompts with `promptkit eval run`."
        raise PromptkitError(Problem("there are no results to report", remedy))
    groups = [group for group in report.results if suite is None or suite in group.suites]
    if suite is not None and not groups:
        known = sorted({name for group in report.results for name in group.suites})
        remedy = suggest(suite, known) if known else "No run named a suite: leave out --suite."
        raise PromptkitError(Problem(f"no results for the suite {suite!r}", remedy))

    sections = []
    for group in groups:
        rows = (_row(standing, report) for standing in group.standings)
        sections += [_caption(group), table(_HEADINGS, rows)]
    shown = [standing.run for group in groups for standing in group.standings]
    notes = ["Intervals count tests, not trials, and an error is not a pass."]
    if any(0 < run.errors < run.planned for run in shown):
        notes.append("A range of pass rates reaches what the trials that erred could have made it.")
    if any(run.scripted for run in shown):
        notes.append("Scripted replies are not a model's, and say nothing about a prompt.")
    if report.left_out.runs:
        notes.append(f"Not read: {plural(report.left_out.runs, 'older run')}.")
    return "\n\n".join([*sections, "\n".join(notes)])


def _caption(group: Group) -> str:
    tests = f"{group.tests:,} of " * bool(group.part_of) + plural(
        group.part_of or group.tests, "test"
    )
    suites, first = ", ".join(map(code_span, group.suites)), code_span(group.first_test)
    return f"Results on {suites} ({tests}):" if suites else f"Results on {tests}, from {first}:"


def _row(standing: Standing, report: Report) -> tuple[str, ...]:
    run = standing.run
    measures, pinned = report.measures[run.id], report.pinned_now[run.id]
    mark = " (unpinned)" if not run.pinned else " (no longer pinned)" * (pinned is False)
    harness = "" if run.harness == "builtin" else f" in {code_span(run.harness)}"
    return (
        code_span(run.prompt) + " (tests changed since)" * standing.outdated,
        code_span(run.model) + harness + " (scripted)" * run.scripted,
        _rate(measures),
        " to ".join(map(_percent, measures.interval or ())) or "-",
        f"{measures.passed:,} of {run.planned:,}",
        f"{measures.errors:,}",
        "-" if measures.median_ms is None else f"{measures.median_ms / 1000:,.1f} s",
        code_span(run.prompt_sha256[:12]) + ("" if pinned else mark),
        run.started_at[:10],
    )


def _rate(measures: Measures) -> str:
    if not (measures.passed or measures.failed):
        return "no verdict"
    return " to ".join(map(_percent, sorted({measures.rate, measures.best_rate})))


def _percent(share: float) -> str:
    """Rounding never makes some into all, or into none."""
    return f"{share if share in (0, 1) else min(max(share, 0.001), 0.999):.1%}"
