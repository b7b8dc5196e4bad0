"""Importing a conversation: the prompt that it ran on, its score, and a test drafted from it."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from promptkit.cases.case import Case
from promptkit.cases.case_files import read_case
from promptkit.cases.config import project_config
from promptkit.cases.layout import is_test, tests_folder
from promptkit.cases.rules import ALL_RULES, BEHAVIOR, RUBRIC
from promptkit.cases.selection import load_case
from promptkit.compose.assembly import open_project
from promptkit.compose.header import find_frontmatter
from promptkit.compose.layout import EVALS
from promptkit.compose.prompt import name_without, prompt_name
from promptkit.errors import Problem, PromptkitError, listing, raise_errors
from promptkit.evals.blocking import run_to_end
from promptkit.evals.hosts.conversation import Conversation, RecordedPrompt
from promptkit.evals.importing.sources import read_conversation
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
from promptkit.evals.scoring import Finding, Grade, Rule, Score, check_rule_names, unknown_rules
from promptkit.evals.scoring.findings import NOT_RECORDED
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import Transcript
from promptkit.files import yaml
from promptkit.files.text import BOM, sha256
from promptkit.files.tree import DiskTree, show_path
from promptkit.files.write import write_new
from promptkit.pins.which import History, Sighting

# Either is often a link to the other.
_PROJECT_FILES = ("claude.md", "agents.md")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)


@attrs.frozen(kw_only=True)
class Provenance:
    """The pins that have the text of one recorded prompt."""

    file: str | None
    """The project file's name; None for a system prompt."""
    exact: bool
    """Whether the recorded text has a pin's very bytes."""
    matches: tuple[Sighting, ...]

    def __str__(self) -> str:
        place = self.file or "the system prompt"
        if not self.matches:
            return f"{place} is no prompt that this project has pinned"
        pins = listing(dict.fromkeys(map(_describe, self.matches)), most=3)
        among = "" if len(self.matches) == 1 else "one of "
        altered = "" if self.exact else ", apart from comments and white space"
        return f"{place} is {among}{pins}{altered}"


def trace_prompts(root: Path, prompts: tuple[RecordedPrompt, ...]) -> list[Provenance]:
    """Where each recorded prompt comes from. Of system prompts without a pin, one is listed."""
    if not prompts:
        return []
    history = History(root)
    traced = [_trace(root, history, prompt) for prompt in prompts]
    # A host records its own system prompt beside the user's.
    if any(found.matches and not found.file for found in traced):
        traced = [found for found in traced if found.matches or found.file]
    return list(dict.fromkeys(traced))


def _trace(root: Path, history: History, prompt: RecordedPrompt) -> Provenance:
    digest = sha256(prompt.text.encode(errors="replace"))
    matches = history.with_hash(digest)
    if matches and not prompt.trimmed:
        return Provenance(file=prompt.file, exact=True, matches=matches)
    if prompt.file:
        essence = _essence(prompt.text)
        exported = set(_exported_as(root, prompt.file))
        matches += history.with_text(exported, lambda text: _essence(text) == essence)
    # Hosts trim what they read from a file, and most files end in one newline.
    matches = matches or history.with_hash(sha256(f"{prompt.text}\n".encode(errors="replace")))
    exact = bool(matches) and all(match.sha256 == digest for match in matches)
    return Provenance(file=prompt.file, exact=exact, matches=tuple(dict.fromkeys(matches)))


def _exported_as(root: Path, file: str) -> Iterator[str]:
    """The prompts that may have become this file. Only their history is worth assembling."""
    project, files = open_project(root), (file.casefold(), *_PROJECT_FILES)
    for name, path in project.in_place.paths.items():
        if posixpath.basename(path).casefold() in files:
            yield name
    for name in project.profile_names:
        with suppress(PromptkitError):
            for export in project.as_written(name).exports:
                if posixpath.basename(export.path).casefold() in files:
                    yield prompt_name(export.profile, export.variant)


def _essence(text: str) -> list[str]:
    """The words of a project file that are left, whatever a host strips from it."""
    frontmatter = find_frontmatter(text)
    return _COMMENT.sub("", frontmatter.body if frontmatter else text.removeprefix(BOM)).split()


def _describe(pin: Sighting) -> str:
    facts = [pin.sha256[:12]]
    facts += [f"pinned by {c.id:.12} on {c.date}" for c in pin.pinned_by[:1]] or ["not committed"]
    if not pin.current:
        facts += [f"replaced by {c.id:.12}" for c in pin.replaced_by[:1]] or ["not pinned now"]
    return f"{name_without(pin.prompt, pin.without)} ({', '.join(facts)})"


_LONGEST_NAME = 48
_HEADING = """\
# DRAFT, made by `promptkit eval import`. Before you rely on it:
# - Check the turns for private data. They are sent as they are, whatever the agent replies.
# - Put the files that the agent needs in the workspace.
# - {advice}
# Then remove this comment and the tag `draft`.
"""
_IF_BROKEN = "Keep the rules that matter. The recorded conversation broke each of these."
_IF_CLEAN = "Say what went wrong, as `behavior` or a `rubric`. No rule found fault with it."


def draft_test(
    root: Path, conversation: Conversation, findings: Sequence[Finding], path: Path | None = None
) -> Path:
    """Write a test that says what the user said, and requires the rules that the agent broke.

    It goes to `path`, or else among the project's tests. No file is ever replaced.
    """
    transcript = conversation.transcript
    own = (m for _, m in transcript.messages() if m.role == "user" and m.parent is None)
    turns = [message.text for message in own if message.text.strip()]
    if not turns:
        message = "no test can be drafted, since the user says nothing in this conversation"
        raise PromptkitError(Problem(message, "Import it without --as-test."))
    path = path or tests_folder(root / EVALS) / "imported" / f"{_name(conversation, turns)}.yaml"
    if not is_test(path.name):
        problem = Problem("would not be read as a test", "Name a .yaml file.", file=str(path))
        raise PromptkitError(problem)

    broken = _broken_rules(findings)
    test: dict[str, Any] = {
        "name": conversation.title,
        "description": f"Drafted from {conversation.harness} session {conversation.session}.",
        "tags": ["draft", "imported"],
        "prompts": turns,
        "approvalStrategy": _strategy(transcript),
        "expectedViolations": [
            {"rule": rule, "shouldViolate": False} for rule in broken or [ALL_RULES]
        ],
    }
    heading = _HEADING.format(advice=_IF_BROKEN if broken else _IF_CLEAN)
    text = heading + yaml.dump({key: value for key, value in test.items() if value})
    read_case(text, show_path(path), path.name)
    if not write_new(path, text):
        remedy = "Name another file with --output, or remove that one."
        raise PromptkitError(Problem("exists already", remedy, file=show_path(path)))
    return Path(os.path.abspath(path))


def _name(conversation: Conversation, turns: Sequence[str]) -> str:
    """Words for people, and the end of the session's id to keep two alike apart."""
    words = "-".join(re.findall(r"[a-z0-9]+", (conversation.title or turns[0]).lower()))
    ending = re.sub(r"[^a-z0-9]", "", conversation.session.lower())[-6:]
    return "-".join(filter(None, (words[:_LONGEST_NAME].rstrip("-") or "session", ending)))


def _broken_rules(findings: Sequence[Finding]) -> list[str]:
    """Those that failed the conversation; if none did, all that found an error."""
    errors = [f for f in findings if f.severity == "error" and f.rule not in (BEHAVIOR, RUBRIC)]
    chosen = [finding for finding in errors if finding.decisive] or errors
    return list(dict.fromkeys(finding.rule for finding in chosen))


def _strategy(transcript: Transcript) -> dict[str, Any] | None:
    """Deny again what the user denied."""

    def subjects() -> Iterator[str]:
        for _, call in transcript.tool_calls():
            if call.permission == "denied":
                command = call.arguments.get("command")
                yield from [command] if isinstance(command, str) else call.paths

    patterns = [f"^{re.escape(subject)}$" for subject in dict.fromkeys(subjects())]
    return {"type": "smart", "config": {"denyPatterns": patterns}} if patterns else None


_SOURCE_RULE = "import"
_RAN_ON = "ran-on"

_UNKNOWN_MODEL = "unknown"


@attrs.frozen(kw_only=True)
class Criteria:
    """The test and rules that decide an import's verdict. With neither, findings are notes."""

    case: Case | None
    rules: tuple[str, ...]
    custom_rules: Mapping[str, Rule]
    grader: Endpoint | None
    max_tokens: int


@attrs.frozen(kw_only=True)
class Imported:
    """A recorded conversation that is now in the store."""

    conversation: Conversation
    run: Run
    trial: Trial
    ran_on: list[Provenance]
    draft: Path | None
    """The test that was drafted from it."""


def import_conversation(
    root: Path, source: str, criteria: Criteria, *, as_test: bool, draft_path: Path | None
) -> Imported:
    """Read, score and store it. With `as_test`, also draft a test from it."""
    conversation = read_conversation(source)
    ran_on = trace_prompts(root, conversation.prompts)
    score = _judge(root, conversation, criteria, ran_on)
    draft = draft_test(root, conversation, score.findings, draft_path) if as_test else None
    run, trial = _store(root, conversation, criteria, score)
    return Imported(conversation=conversation, run=run, trial=trial, ran_on=ran_on, draft=draft)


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
    )


def _judge(
    root: Path, conversation: Conversation, criteria: Criteria, ran_on: Sequence[Provenance]
) -> Score:
    """The score, with notes on gaps and prompts. Nothing passes if a gap may hide an action."""
    transcript = conversation.transcript
    case = criteria.case or Case(id="", key="", file="", turns=())
    result = run_to_end(_score(root, case, transcript, criteria))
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
