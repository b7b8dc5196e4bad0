"""Making a record of a run's trials, as evidence or for a proof."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import attrs

from promptkit.cases.config import NO_MODEL, EvalConfig
from promptkit.compose.layout import EVALS
from promptkit.compose.prompt import Prompt
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.results.store import Store
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.keys import PlannedTrial
from promptkit.evals.runner.options import Options
from promptkit.evals.runner.plan import Plan, make_plan
from promptkit.evals.runner.schedule import describe_run
from promptkit.evals.runner.took_part import prompts_used
from promptkit.evidence.records import Count, Record, dump_records, evidence_path, read_records
from promptkit.evidence.status import Evidence, limits_sha256, tests_sha256
from promptkit.files.mutex import exclusive
from promptkit.files.write import write_atomic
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
    suite = options.suite or evidence.demand(prompt).suite or None
    plan = make_plan(attrs.evolve(options, suite=suite), [Arm(prompt)])
    require_recordable(plan)
    if warning := why_not_counted(plan, evidence, "record"):
        draft = _draft(plan)
        counting = (r for r in records if not evidence.changed_since(r, prompt))
        if evidence.changed_since(draft, prompt) and any(r.setup == draft.setup for r in counting):
            message = f"{warning.message}, and replace one that counts"
            raise PromptkitError(Problem(message, warning.remedy))
        return plan.with_warnings(warning)
    return plan


def require_recordable(plan: Plan) -> None:
    endpoints = {*plan.other_models, *(trial.job.endpoint for trial in plan.trials)}
    if any(endpoint.script for endpoint in endpoints):
        message = "scripted replies are no evidence, and cannot be recorded"
        raise PromptkitError(Problem(message, "Run on a real model."))
    if plan.options.function and not plan.options.function.file:
        harness = plan.options.harness
        message = f"evidence needs a function's file, and {harness} is not as any file has it"
        raise PromptkitError(Problem(message, 'Name it as harness="FILE.py:FUNCTION".'))


def why_not_counted(plan: Plan, evidence: Evidence, noun: str) -> Problem | None:
    """A warning, if it is known already that the gate will not take what the last arm gives."""
    draft, prompt = _draft(plan), plan.arms[-1].prompt
    with suppress(PromptkitError):
        if not evidence.changed_since(draft, prompt):
            if not (other := evidence.mismatch(draft, prompt)):
                return None
            remedy = "To make that your set-up, name it in eval.yaml."
            message = f"the {noun} will not count, since it is {other}"
            return Problem(message, remedy, severity="warning")
    message = (
        "these are not the tests, workspace, rules and values in evals/, "
        f"so the {noun} will count as stale"
    )
    remedy = "Move them there, and leave out --tests, --workspace, --rules and --set."
    return Problem(message, remedy, severity="warning")


def record_run(plan: Plan, run: Run) -> Path | None:
    """Write the run's record, whatever its pass rate. None if some trial has no verdict."""
    if run.errors or run.stopped:
        return None
    with Store.open(plan.root) as store:
        pairs = zip(plan.trials, run.trials, strict=True)
        dates = [date for planned, trial in pairs for date in _dates(store, planned, trial.id)]
        record = record_of(plan, run, run.trials, store)
    record = attrs.evolve(record, recorded_at=min([run.started_at, *dates]))
    with exclusive():
        # Else a clone with core.autocrlf has another workspace, and the record is stale there.
        protect_folder(plan.root / EVALS)
        evidence, path = Evidence(plan.root), evidence_path(run.prompt)
        found = evidence.project.tree.read(path)
        earlier = read_records(evidence.project.tree, run.prompt)
        records = evidence.with_record(run.prompt, earlier, record)
        write_atomic(plan.root / path, dump_records(records), was=found)
    return plan.root / path


def _dates(store: Store, planned: PlannedTrial, trial_id: str) -> list[str]:
    """When the trial was played, and when any was whose replies a cache gave it again."""
    stamps = store.transcript(trial_id).stamps()
    earlier = store.origins(planned.inputs_key, planned.job.case.key) if stamps else ()
    same = [origin.id for origin in earlier if stamps & store.transcript(origin.id).stamps()]
    return [found[0].started_at for found in map(store.first_scored, {trial_id, *same}) if found]


def record_of(plan: Plan, run: Run, trials: Sequence[Trial], store: Store) -> Record:
    """Of these trials of the plan's last arm. An error counts as a trial that did not pass."""
    counts: dict[str, Count] = {}
    called: set[str] = set()
    modules: dict[str, str] = {}
    job = plan.trials_of(len(plan.arms) - 1)[0].job
    for trial in trials:
        count = counts.setdefault(trial.test, Count(passed=0, total=0))
        count["passed"] += trial.outcome == "passed"
        count["total"] += 1
        transcript = store.transcript(trial.id)
        called |= prompts_used(job, transcript)
        # If trials loaded two versions of a module, the record is of neither.
        modules |= {n: h if modules.get(n, h) == h else "" for n, h in transcript.modules.items()}
    return attrs.evolve(_record(plan, run, counts, subagents=called), modules=modules)


def _draft(plan: Plan) -> Record:
    run = describe_run(plan, len(plan.arms) - 1, "run")
    return _record(plan, run, {"any": {"passed": 0, "total": 1}}, subagents=())


def _record(
    plan: Plan, run: Run, counts: dict[str, Count], *, subagents: Collection[str]
) -> Record:
    """Made from the plan alone: the project's files may have changed since it was read."""
    arm = len(plan.arms) - 1
    identity, job = plan.arms[arm].prompt.identity, plan.trials_of(arm)[0].job
    others = {n: plan.rosters[arm].prompts.get(n) for n in sorted(subagents) if n != run.profile}
    has_tools = identity.tools_sha256 or any(p and p._tools.sha256 for p in others.values())
    return Record(
        suite=run.suite or "",
        model=run.model,
        unread_model=plan.model_of(arm) if run.model == NO_MODEL else None,
        harness=run.harness,
        user_model=next((t.job.user_model.id for t in plan.trials if t.job.user_model), None),
        host_version=job.host.version if job.host else None,
        prompt_as=job.host.prompt_as if job.host else None,
        own_server=any(trial.job.endpoint.is_own_server for trial in plan.trials),
        recorded_at=run.started_at,
        prompt_sha256=identity.sha256,
        settings_sha256=identity.settings_sha256,
        tools_sha256=identity.tools_sha256,
        files_sha256=identity.files_sha256,
        rendering_sha256=identity.rendering_sha256,
        variables=identity.variables,
        tests_sha256=tests_sha256(plan.cases, _config_as_run(plan), plan.rule_code),
        workspace_sha256=plan.workspace.sha256,
        limits_sha256=limits_sha256(plan.options.config),
        subagents={name: prompt.fingerprint if prompt else None for name, prompt in others.items()},
        listing_sha256=job.listing_sha256 if plan.offers_skills else None,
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
