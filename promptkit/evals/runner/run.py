"""`evals.run`: testing one prompt, and recording the result as evidence."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Unpack, overload

import attrs

from promptkit.cases.config import NO_MODEL, EvalConfig
from promptkit.compose.layout import EVALS
from promptkit.compose.prompt import Prompt, name_without
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Agent
from promptkit.evals.report.result_files import write_outputs
from promptkit.evals.results.runs import Run
from promptkit.evals.results.store import Store
from promptkit.evals.runner.estimate import estimate
from promptkit.evals.runner.keys import PlannedTrial, subagents_called
from promptkit.evals.runner.options import (
    Interrupted,
    Observer,
    Options,
    PlanSummary,
    RunArguments,
    resolve_options,
)
from promptkit.evals.runner.plan import Arm, Plan, make_plan
from promptkit.evals.runner.schedule import describe_run, play_plan, with_reusable
from promptkit.evals.transcript import Transcript
from promptkit.evidence.gate import Evidence, limits_sha256, tests_sha256
from promptkit.evidence.records import Count, Record, add_record, read_records
from promptkit.files.mutex import exclusive
from promptkit.pins.attributes import protect_folder


def plan_for_record(options: Options, prompt: Prompt, *, failed: bool) -> Plan:
    """A plan of a whole suite, by default the policy's. What cannot be recorded is refused now."""
    if failed or options.rescore or options.pattern or options.tags:
        remedy = "Leave out --pattern, --tag, --failed and --rescore."
        raise PromptkitError(Problem("only a run of a whole suite can be recorded", remedy))
    if prompt.omitted:
        raise PromptkitError(Problem("evidence is of the whole prompt", "Leave out --without."))
    records = read_records(options.project.tree, prompt.name)
    evidence = Evidence(options.project.root)
    suite = options.suite or evidence.demand(prompt).suite
    plan = make_plan(attrs.evolve(options, suite=suite), [Arm(prompt)])
    endpoints = {plan.grader, *(trial.job.endpoint for trial in plan.trials)}
    if any(endpoint and endpoint.script for endpoint in endpoints):
        message = "scripted replies are no evidence, and cannot be recorded"
        raise PromptkitError(Problem(message, "Run on a real model."))

    if options.function and not options.function.file:
        message = (
            f"evidence needs a function's file, and {options.harness} is not as any file has it"
        )
        raise PromptkitError(Problem(message, 'Name it as harness="FILE.py:FUNCTION".'))

    run = describe_run(plan, 0, "run")
    draft = _record(plan, run, {"any": {"passed": 0, "total": 1}}, subagents=())
    with suppress(PromptkitError):
        if not evidence.changed_since(draft, prompt):
            if not (other := evidence.mismatch(draft, prompt)):
                return plan
            message = f"the record will not count, since it is {other}"
            return _warned(plan, message, "To make that your set-up, name it in eval.yaml.")
    message = (
        "these are not the tests, workspace, rules and values in evals/, "
        "so the record will count as stale"
    )
    remedy = "Move them there, and leave out --tests, --workspace, --rules and --set."
    for record in records:
        if record.setup == draft.setup and not evidence.changed_since(record, prompt):
            raise PromptkitError(Problem(f"{message}, and replace one that counts", remedy))
    return _warned(plan, message, remedy)


def _warned(plan: Plan, message: str, remedy: str) -> Plan:
    return plan.with_warnings(Problem(message, remedy, severity="warning"))


def record_run(plan: Plan, run: Run) -> Path | None:
    """Write the run's record, whatever its pass rate. None if some trial has no verdict."""
    if run.errors or run.stopped:
        return None
    counts = {
        test: Count(passed=sum(t.outcome == "passed" for t in trials), total=len(trials))
        for test, trials in run.by_test().items()
    }
    called: set[str] = set()
    modules: dict[str, str] = {}
    oldest = run.started_at
    with Store.open(plan.root) as store:
        for planned, trial in zip(plan.trials, run.trials, strict=True):
            transcript = store.transcript(trial.id)
            called |= subagents_called(transcript)
            # If trials loaded two versions of a module, the record is of neither.
            modules |= {
                n: h if modules.get(n, h) == h else "" for n, h in transcript.modules.items()
            }
            oldest = min([oldest, *_dates(store, planned, trial.id, transcript)])
    record = attrs.evolve(
        _record(plan, run, counts, subagents=called), modules=modules, recorded_at=oldest
    )
    with exclusive():
        # Else a clone with core.autocrlf has another workspace, and the record is stale there.
        protect_folder(plan.root / EVALS)
        return add_record(plan.root, run.prompt, record)


def _dates(store: Store, planned: PlannedTrial, trial_id: str, transcript: Transcript) -> list[str]:
    """When the trial was played, and when any was whose replies a cache gave it again."""
    stamps = transcript.stamps()
    earlier = store.origins(planned.inputs_key, planned.job.case.key) if stamps else ()
    same = [origin.id for origin in earlier if stamps & store.transcript(origin.id).stamps()]
    return [found[0].started_at for found in map(store.first_scored, {trial_id, *same}) if found]


def _record(
    plan: Plan, run: Run, counts: dict[str, Count], *, subagents: Collection[str]
) -> Record:
    """Made from the plan alone: the project's files may have changed since it was read."""
    identity, job = plan.arms[0].prompt.identity, plan.trials[0].job
    agents = {name: job.subagents.get(name) for name in subagents if name != run.profile}
    took_part = (job.agent, *agents.values())
    has_tools = any(isinstance(agent, Agent) and agent.tools.sha256 for agent in took_part)
    return Record(
        suite=run.suite or "",
        model=run.model,
        unread_model=plan.model_of(0) if run.model == NO_MODEL else None,
        harness=run.harness,
        host_version=job.host.version if job.host else None,
        prompt_as=job.host.prompt_as if job.host else None,
        own_server=any(trial.job.endpoint.is_own_server for trial in plan.trials),
        recorded_at=run.started_at,
        prompt_sha256=identity.sha256,
        settings_sha256=identity.settings_sha256,
        tools_sha256=identity.tools_sha256,
        variables=identity.variables,
        tests_sha256=tests_sha256(plan.cases, _config_as_run(plan), plan.rule_code),
        workspace_sha256=plan.workspace.sha256,
        limits_sha256=limits_sha256(plan.options.config),
        subagents={n: a.fingerprint if isinstance(a, Agent) else None for n, a in agents.items()},
        toolbox_sha256=job.toolbox.sha256
        if job.toolbox.files and (has_tools or job.function)
        else None,
        sent_whole_tools=True,
        tests=counts,
    )


def _config_as_run(plan: Plan) -> EvalConfig:
    """eval.yaml with the options' rules added, and its values replaced by theirs."""
    options, config = plan.options, plan.options.config
    added = [rule for rule in dict.fromkeys(options.rules) if rule not in config.rules]
    values = {name: str(options.values[name]) for name in config.variables}
    return attrs.evolve(config, rules=(*config.rules, *added), variables=values)


@attrs.frozen(kw_only=True)
class ListedTrial:
    """A trial that a run would have."""

    test: str
    repeat: int
    model: str
    turns: int
    reused: bool


@attrs.frozen(kw_only=True)
class RunSummary(PlanSummary):
    """What a run would do."""

    prompt: str
    listed: tuple[ListedTrial, ...]
    model_calls: int
    """The fewest that the new trials take."""
    no_verdict: dict[str, Problem]
    """The tests that are known already to get no verdict, and why."""


@overload
def run(profile: str | None = None, *, dry_run: Literal[True], **arguments: Any) -> RunSummary: ...
@overload
def run(
    profile: str | None = None,
    *,
    variant: str | None = None,
    failed: bool = False,
    rescore: bool = False,
    record: bool = False,
    observer: Observer | None = None,
    dry_run: Literal[False] = False,
    **arguments: Unpack[RunArguments],
) -> Run: ...
def run(  # type: ignore[misc]  # The first overload does not spell out its arguments.
    profile: str | None = None,
    *,
    variant: str | None = None,
    failed: bool = False,
    rescore: bool = False,
    record: bool = False,
    observer: Observer | None = None,
    dry_run: bool = False,
    **arguments: Unpack[RunArguments],
) -> Run | RunSummary:
    """Run tests against a prompt as it is in the working tree, and store the results.

    `failed` keeps only the tests that did not pass when they last ran on this prompt. `rescore`
    scores stored transcripts again, and calls no model. `record` writes a complete run to
    pins/evidence/. `model` never changes the prompt. `dry_run` only says what would be run.

    A failed test is in the result. What keeps the run from starting raises `PromptkitError`.
    """
    options = resolve_options(arguments, rescore=rescore)
    plan = with_reusable(_plan(options, profile, variant, failed=failed, record=record))
    summary, observer = _summarise(plan), observer or Observer()
    if dry_run:
        return summary
    observer.planned(summary)
    if not plan.trials:
        return attrs.evolve(describe_run(plan, 0, "run"), stopped=None)
    result = run_plan(plan, observer)
    if record and (path := record_run(plan, result)):
        observer.recorded(path)
    return result


def run_plan(plan: Plan, observer: Observer) -> Run:
    """Run a plan of one prompt, and write the result files and the dashboard."""
    purpose = "rescore" if plan.options.rescore else "run"
    try:
        (result,) = play_plan(plan, observer, purpose)
    except Interrupted as interruption:
        write_outputs(plan.root, interruption.runs[0])
        raise
    write_outputs(plan.root, result)
    return result


def _plan(
    options: Options, profile: str | None, variant: str | None, *, failed: bool, record: bool
) -> Plan:
    # Other tools name an agent by its path, such as core/builder.
    name = profile and profile.rpartition("/")[2]
    prompt = options.project.find(name, variant=variant).without(*options.without)
    if record:
        return plan_for_record(options, prompt, failed=failed)
    only = None
    if failed:
        with Store.open(options.project.root, create=False) as store:
            only = store.tests_not_passed(name_without(prompt.name, prompt.omitted))
    return make_plan(options, [Arm(prompt)], only=only)


def _summarise(plan: Plan) -> RunSummary:
    prompt = plan.arms[0].prompt
    listed = tuple(
        ListedTrial(
            test=planned.job.case.key,
            repeat=planned.repeat,
            model=planned.job.endpoint.id,
            turns=len(planned.job.case.turns),
            reused=planned.stored is not None,
        )
        for planned in plan.trials
    )
    return RunSummary(
        tests=len(plan.cases),
        left_out=plan.left_out,
        trials=len(listed) - plan.reused,
        reused=plan.reused,
        **estimate(plan, len(listed) - plan.reused)._asdict(),
        warnings=plan.warnings,
        prompt=prompt.name,
        listed=listed,
        model_calls=sum(trial.turns for trial in listed if not trial.reused),
        no_verdict=dict(plan.no_verdict),
    )
