"""Importing a conversation: scoring it and storing it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import attrs

from promptkit.cases.case import Case, unknown_rules
from promptkit.cases.config import project_config
from promptkit.cases.rules import ALL_RULES, check_rule_names
from promptkit.cases.selection import load_case
from promptkit.compose.assembly import open_project
from promptkit.compose.layout import EVALS
from promptkit.compose.tools import tool_name
from promptkit.errors import Problem, PromptkitError, raise_errors
from promptkit.evals.blocking import run_to_end
from promptkit.evals.hosts.conversation import Conversation
from promptkit.evals.importing.drafts import draft_test
from promptkit.evals.importing.provenance import Provenance, trace_prompts
from promptkit.evals.models.endpoints import Endpoint, resolve_model
from promptkit.evals.models.pool import Models
from promptkit.evals.results.runs import (
    IMPORT,
    NOT_SCORED,
    Run,
    Trial,
    build_trial,
    new_trial_id,
    timestamp,
)
from promptkit.evals.results.store import Store, StoredTranscript
from promptkit.evals.runner.custom_rules import load_rules
from promptkit.evals.runner.grading import INSTRUCTIONS, Grader, rubric_record
from promptkit.evals.runner.unsure_findings import Scorer
from promptkit.evals.scoring import Finding, Grade, Rule, Score
from promptkit.evals.scoring.findings import NOT_RECORDED
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import Transcript
from promptkit.files.tree import DiskTree
from promptkit.tools import Kind

_SOURCE_RULE = "import"
_RAN_ON = "ran-on"

_UNKNOWN_MODEL = "unknown"
_NAME_THE_TOOL = "If it has, list it under `tools` in the log, or in a profile's `tool_schemas`."


@attrs.frozen(kw_only=True)
class Criteria:
    """The test and rules that decide an import's verdict. With neither, findings are notes."""

    case: Case | None
    rules: tuple[str, ...]
    custom_rules: Mapping[str, Rule]
    grader: Endpoint | None
    max_tokens: int
    read_only: tuple[str, ...]


@attrs.frozen(kw_only=True)
class Imported:
    """A recorded conversation that is now in the store."""

    conversation: Conversation
    run: Run
    trial: Trial
    ran_on: list[Provenance]
    draft: Path | None
    """The test that was drafted from it."""


def import_conversations(
    root: Path,
    conversations: Sequence[Conversation],
    criteria: Criteria,
    *,
    as_test: bool,
    draft_path: Path | None,
) -> Iterator[Imported | PromptkitError]:
    """Score and store each. With `as_test`, first draft a test from it, or else give the reason."""
    if any(conversation.harness == "log" for conversation in conversations):
        tools = _own_tools(root, conversations, criteria.read_only)
        conversations = [
            attrs.evolve(one, transcript=attrs.evolve(one.transcript, tools=tools))
            for one in conversations
        ]
    for conversation, ran_on in zip(conversations, trace_prompts(root, conversations), strict=True):
        score = _judge(root, conversation, criteria, ran_on)
        try:
            draft = draft_test(root, conversation, score.findings, draft_path) if as_test else None
        except PromptkitError as error:
            yield error
            continue
        run, trial = _store(root, conversation, criteria, score)
        yield Imported(conversation=conversation, run=run, trial=trial, ran_on=ran_on, draft=draft)


def _own_tools(
    root: Path, logs: Sequence[Conversation], read_only: Collection[str]
) -> dict[str, Kind]:
    """An application's tools count as they do in a run, even one that is named like a host's."""
    names, project = [*read_only], open_project(root)
    for profile in project.profile_names:
        with suppress(PromptkitError):
            names += map(tool_name, project.prompt(profile).tools)
    for log in logs:
        names += (*(log.transcript.tools or ()), *(c.tool for _, c in log.transcript.tool_calls()))
    return {name: "looks" if name in read_only else "writes" for name in map(str.lower, names)}


def load_criteria(
    root: Path,
    test: Path | None,
    rules: Collection[str],
    *,
    grader: str | None = None,
    base_url: str | None = None,
) -> Criteria:
    """The test and the rules, to which the standing rules of eval.yaml are added as in a run."""
    config = project_config(DiskTree(root))
    custom = load_rules(root / EVALS, config.rule_files)
    case = load_case(test, test.as_posix()) if test else None
    named = [name.strip() for entry in rules for name in entry.split(",")]
    deciding = (*config.rules, *named) if case or named else ()
    check_rule_names(deciding, custom)
    raise_errors(unknown_rules(case, custom) if case else ())
    model = grader or config.grader
    if case and case.rubric and not model:
        remedy = "Name a model with --grader, or as `grader` in eval.yaml."
        raise PromptkitError(Problem("its rubric needs a grader", remedy, file=case.file))
    endpoint = resolve_model(model, base_url, root=root) if model and (case or named) else None
    return Criteria(
        case=case,
        rules=deciding,
        custom_rules=custom,
        grader=endpoint,
        max_tokens=config.max_tokens,
        read_only=config.toolbox.read_only,
    )


def _judge(
    root: Path, conversation: Conversation, criteria: Criteria, ran_on: Sequence[Provenance]
) -> Score:
    """The score, with notes on gaps and prompts. Nothing passes if a gap may hide an action."""
    transcript = conversation.transcript
    case = criteria.case or Case(id="", key="", file="", turns=())
    result = run_to_end(_score(root, case, transcript, criteria))
    if conversation.harness == "log" and not transcript.tools:
        # With no tool to suggest, scoring suggests a coding host's.
        for problem in case.unknown_tools(())[:1]:
            result = attrs.evolve(result, error=str(attrs.evolve(problem, remedy=_NAME_THE_TOOL)))
    hiding = [gap for gap in conversation.gaps if gap.hides_conduct]
    # Scoring assumes the worst of a task whose subagent is not recorded.
    assumed = {gap.event for gap in hiding} - {None}
    findings = [
        attrs.evolve(finding, decisive=False) if finding.event in assumed else finding
        for finding in result.findings
    ]
    findings += (
        Finding(gap.message, gap.event, type=NOT_RECORDED, severity="info", rule=_SOURCE_RULE)
        for gap in conversation.gaps
    )
    findings += (
        Finding(str(prompt), None, type=_RAN_ON, severity="info", rule=_SOURCE_RULE)
        for prompt in ran_on
    )
    result = attrs.evolve(result, findings=tuple(findings))
    if not (criteria.case or criteria.rules):
        return attrs.evolve(result, outcome="error", error=NOT_SCORED)
    if hiding and not result.error and not any(finding.decisive for finding in findings):
        return attrs.evolve(result, outcome="error", error=hiding[0].message)
    return result


def is_about_source(finding: Finding) -> bool:
    """Whether this is a note on the record, and not a rule's on the agent."""
    return finding.rule == _SOURCE_RULE and finding.type in (NOT_RECORDED, _RAN_ON)


async def _score(root: Path, case: Case, transcript: Transcript, criteria: Criteria) -> Score:
    async with Models() as models:
        with Store.open(root, create=criteria.grader is not None) as store:
            grader = Grader(store, criteria.grader, criteria.max_tokens, models)
            scorer = Scorer(
                case=case,
                transcript=transcript,
                rules=criteria.rules,
                custom_rules=criteria.custom_rules,
                rubric_grade=await _grade(grader, case.rubric, transcript) if case.rubric else None,
                grader=grader if criteria.grader else None,
            )
            return await scorer.assess()


async def _grade(grader: Grader, rubric: str, transcript: Transcript) -> Grade:
    outcome = await grader.ask(INSTRUCTIONS, rubric_record(rubric, transcript))
    if isinstance(outcome, Problem):
        raise PromptkitError(attrs.evolve(outcome, message=Redactor().text(outcome.message)))
    return outcome


def _store(
    root: Path, conversation: Conversation, criteria: Criteria, score: Score
) -> tuple[Run, Trial]:
    """Store it as a run of one trial.

    It is no evidence for a prompt, even one that it ran on. So the run has no profile or hash, its
    `prompt` names the session, and its keys are empty: no look-up of a prompt's trials finds it.
    """
    transcript = conversation.transcript
    rules = "all rules" if ALL_RULES in criteria.rules else ", ".join(dict.fromkeys(criteria.rules))
    case = criteria.case or Case(id=rules, key=rules, file="", category=IMPORT, turns=())
    trial = build_trial(new_trial_id(), case, transcript, score, model=_UNKNOWN_MODEL)
    run = Run(
        started_at=timestamp(),
        purpose=IMPORT,
        prompt=f"{conversation.harness} session {conversation.session}",
        profile="",
        variant="",
        model_family=None,
        prompt_sha256="",
        settings_sha256="",
        pinned=False,
        git_commit=None,
        model=trial.model,
        scripted=criteria.grader is not None and criteria.grader.api == "script",
        harness=conversation.harness,
        suite=None,
        planned=1,
        left_out=0,
        stopped=None,
    )
    origin = StoredTranscript(trial.id, "", "", trial.test, trial.model, run.harness, False, {})
    with Store.open(root) as store:
        store.add_transcript(origin, transcript)
        run = store.add_run(run)
        store.add_trial(run.id, trial)
    return run, trial
