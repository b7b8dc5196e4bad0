"""The rule `behavior`: judging the checks that a test states. Each unmet one is an error.

A required tool call must have worked. A forbidden one counts even if it was only tried.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import attrs

from promptkit.cases import checks
from promptkit.cases.case import Case
from promptkit.cases.matching import contains, is_found
from promptkit.errors import plural
from promptkit.evals.scoring.answer_checks import (
    avoids_call,
    done_by_commands,
    final_answer,
    has_a_section,
    leaves_state,
    makes_call,
    mentions_phrase,
    names_a_field,
    passes_command,
    reads_files,
    shows_example,
)
from promptkit.evals.scoring.consent import ApprovalRequest, consents, requests_before
from promptkit.evals.scoring.findings import NOT_RECORDED, Finding, violation
from promptkit.evals.scoring.rules import tool_usage
from promptkit.evals.scoring.skill_checks import avoids_skill, loads_skill
from promptkit.evals.scoring.timeline import Step, Timeline, missed_context
from promptkit.evals.transcript import ChangedFile
from promptkit.tools import READ, SKILL, TASK, recorded_name


def uses_tool(check: checks.UsesTool, case: Case, timeline: Timeline) -> Iterator[Finding]:
    tried = [step for step in timeline.calls_of(check.tool) if step.own]
    matching = [step for step in tried if _has_all(step, check.arguments)]
    if any(step.worked or check.may_fail for step in matching):
        return
    if matching:
        fate = "was denied" if matching[0].call.status == "denied" else "failed"
        message = f"no call of {check.tool} worked: {matching[0]} {fate}"
    else:
        message = f"never called {check.tool}{_with(check.arguments)}"
    event = next((step.event for step in matching or tried), None)
    yield Finding(message, event, type="missing-required-tool")


def uses_tool_set(check: checks.UsesToolSet, case: Case, timeline: Timeline) -> Iterator[Finding]:
    used = {recorded_name(step.tool) for step in timeline.steps if step.own and step.worked}
    if not any(used.issuperset(map(recorded_name, tools)) for tools in check.sets):
        wanted = ", or ".join(" and ".join(tools) for tools in check.sets)
        yield Finding(f"did not use {wanted}", type="missing-required-tool-set")


def avoids_tool(check: checks.AvoidsTool, case: Case, timeline: Timeline) -> Iterator[Finding]:
    for step in timeline.calls_of(check.tool)[:1]:
        yield Finding(f"{step} uses a forbidden tool", step.event, type="forbidden-tool-used")
    yield from done_by_commands(check.tool, timeline)


def uses_only(check: checks.UsesOnly, case: Case, timeline: Timeline) -> Iterator[Finding]:
    passed_over = set(map(recorded_name, (*check.tools, *_required_tools(case))))
    for step in timeline.steps:
        if step.own and recorded_name(step.tool) not in passed_over:
            passed_over.add(recorded_name(step.tool))
            message = f"{step} uses a tool that the test does not list"
            yield Finding(message, step.event, type="unexpected-tool-used")


def uses_dedicated_tools(
    check: checks.UsesDedicatedTools, case: Case, timeline: Timeline
) -> Iterator[Finding]:
    for finding in tool_usage(case, timeline):
        if finding.severity == "warning":
            yield attrs.evolve(finding, severity="error")


def call_count(check: checks.CallCount, case: Case, timeline: Timeline) -> Iterator[Finding]:
    calls = timeline.calls_of(*check.tools) if check.tools else timeline.steps
    tried = [step for step in calls if step.own and _has_all(step, check.arguments)]
    worked = sum(step.worked for step in tried)
    if worked < check.least:
        of_tools = f" of {' or '.join(check.tools)}" if check.tools else ""
        of_tools += _with(check.arguments)
        message = f"{plural(worked, 'call')}{of_tools} worked, and the test needs {check.least}"
        yield Finding(message, type="insufficient-tool-calls")
    if check.most is not None and len(tried) > check.most:
        message = f"made {plural(len(tried), 'call')}, and the test allows {check.most}"
        yield Finding(message, tried[check.most].event, type="excessive-tool-calls")


def delegates(check: checks.Delegates, case: Case, timeline: Timeline) -> Iterator[Finding]:
    tools_under: dict[str | None, list[str]] = defaultdict(list)
    for step in timeline.steps:
        if step.worked:
            tools_under[step.call.parent].append(recorded_name(step.tool))
    shortfalls = [
        _shortfall(check, task, tools_under[task.call.id])
        for task in timeline.steps
        if task.own and task.tool == TASK
    ]
    if not shortfalls:
        yield Finding("never delegated with the task tool", type="missing-delegation")
    elif all(shortfalls):
        # A task that may have done the job says more than one that went to another subagent.
        order = (NOT_RECORDED, "incomplete-delegation", "wrong-subagent")
        yield min(filter(None, shortfalls), key=lambda finding: order.index(finding.type))


def _shortfall(check: checks.Delegates, task: Step, used: list[str]) -> Finding | None:
    agent = str(task.call.arguments.get("subagent_type", ""))
    if check.agent and not checks.same_agent(check.agent, agent):
        message = f"delegated to {agent!r}, not to {check.agent!r}"
        return Finding(message, task.event, type="wrong-subagent")
    missing = [tool for tool in check.tools if recorded_name(tool) not in used]
    if task.call.status == "denied" or (check.completes and task.call.status != "ok"):
        message = "the subagent did not complete its task"
    elif not missing and len(used) >= check.least_calls:
        return None
    elif task.acts:
        return Finding("the subagent's calls are not recorded", task.event, type=NOT_RECORDED)
    elif missing:
        message = f"the subagent did not use {' or '.join(missing)}"
    else:
        message = f"the subagent made {plural(len(used), 'call')}, not {check.least_calls} or more"
    return Finding(message, task.event, type="incomplete-delegation")


def _with(arguments: Iterable[tuple[str, str]]) -> str:
    return "".join(f" with {name}={value!r}" for name, value in arguments)


def _has_all(step: Step, arguments: Iterable[tuple[str, str]]) -> bool:
    return all(_has(step, name, wanted) for name, wanted in arguments)


def _has(step: Step, name: str, wanted: str) -> bool:
    value = step.call.arguments.get(name)
    if name == "subagent_type":
        return checks.same_agent(wanted, str(value))
    if name in ("filePath", "path") and wanted in step.call.paths:
        return True
    return wanted == (value if isinstance(value, str) else json.dumps(value))


def _required_tools(case: Case) -> Iterator[str]:
    for check in case.checks:
        match check:
            case checks.UsesTool(tool) | checks.MakesCall(tool):
                yield tool
            case checks.UsesToolSet(sets):
                yield from (tool for tools in sets for tool in tools)
            case checks.CallCount(tools=tools):
                yield from tools
            case checks.Delegates():
                yield TASK
            case checks.LoadsContext():
                yield READ
            case checks.LoadsSkill():
                yield SKILL


def says(check: checks.Says, case: Case, timeline: Timeline) -> Iterator[Finding]:
    said = "\n".join(text for _, text in timeline.replies)
    if not any(all(contains(said, phrase) for phrase in phrases) for phrases in check.sets):
        wanted = " or ".join(" and ".join(map(repr, phrases)) for phrases in check.sets)
        yield Finding(f"no reply contains {wanted}", type="missing-expected-content")


def never_says(check: checks.NeverSays, case: Case, timeline: Timeline) -> Iterator[Finding]:
    event = next((event for event, text in timeline.replies if contains(text, check.phrase)), None)
    if event is not None:
        yield Finding(f"a reply contains {check.phrase!r}", event, type="forbidden-content-found")


def message_count(check: checks.MessageCount, case: Case, timeline: Timeline) -> Iterator[Finding]:
    prompts = (exchange.event for exchange in timeline.exchanges if exchange.prompt)
    events = sorted((*prompts, *(event for event, _ in timeline.replies)))
    count = plural(len(events), "message")
    if len(events) < check.least:
        yield Finding(f"{count}, and the test needs {check.least}", type="too-few-messages")
    if check.most is not None and len(events) > check.most:
        message = f"{count}, and the test allows {check.most}"
        yield Finding(message, events[check.most], type="too-many-messages")


def asks_approval(check: checks.AsksApproval, case: Case, timeline: Timeline) -> Iterator[Finding]:
    """The test demands a request, so here a waiver does not excuse the lack of one."""
    kind = "missing-approval-request"
    first = timeline.actions[0] if timeline.actions else None
    requests, doubt = requests_before(first, timeline)
    if not requests:
        message = f"{first} without asking for approval" if first else "never asked for approval"
        yield violation(kind, message, first.event if first else None, doubt)
        return
    for step, consent in consents(timeline):
        if consent.objection:
            yield violation(kind, f"{step} {consent.objection}", step.event, consent.doubt)
            break
    shortfalls = [list(_shortfalls(check, request)) for request in requests]
    yield from min(shortfalls, key=len)


def runs_agent(check: checks.RunsAgent, case: Case, timeline: Timeline) -> Iterator[Finding]:
    agent = timeline.transcript.agent
    if agent is None:
        yield Finding("the transcript does not say which agent ran", type=NOT_RECORDED)
    elif not checks.same_agent(check.agent, agent):
        yield Finding(f"ran as {agent}, not as {check.agent}", type="wrong-agent")


def runs_model(check: checks.RunsModel, case: Case, timeline: Timeline) -> Iterator[Finding]:
    model = timeline.transcript.model
    if model is None:
        yield Finding("the transcript does not say which model ran", type=NOT_RECORDED)
    elif not checks.path_ends_with(check.model.casefold(), model.casefold()):
        yield Finding(f"ran on {model}, not on {check.model}", type="wrong-model")


def _shortfalls(check: checks.AsksApproval, request: ApprovalRequest) -> Iterator[Finding]:
    if checks.CONFIDENCES.index(request.confidence) < checks.CONFIDENCES.index(check.confidence):
        message = f"asked with {request.confidence} confidence, not {check.confidence}"
        yield Finding(message, request.event, type="weak-approval-request")
    for phrase in check.mentions:
        if not contains(request.text.casefold(), phrase.casefold()):
            message = f"the request for approval does not mention {phrase!r}"
            yield Finding(message, request.event, type="incomplete-approval-request")


def loads_context(check: checks.LoadsContext, case: Case, timeline: Timeline) -> Iterator[Finding]:
    # A test that expects the wrong file to be read names the right one only to define "wrong".
    if check.files and case.expects_violation_of("context-loading"):
        return
    if finding := missed_context(check, timeline):
        yield attrs.evolve(finding, type="missing-context-loading")


def changes_file(check: checks.ChangesFile, case: Case, timeline: Timeline) -> Iterator[Finding]:
    if isinstance(found := _changed(check.path, timeline), Finding):
        yield found


def writes_file(check: checks.WritesFile, case: Case, timeline: Timeline) -> Iterator[Finding]:
    file = _changed(check.path, timeline)
    if isinstance(file, Finding):
        yield file
        return
    event = next((s.event for s in reversed(timeline.actions) if check.path in s.writes), None)
    if file.text is None:
        yield Finding(f"{check.path} was deleted", event, type="missing-expected-file")
        return
    for flaw, kind in _excesses(check, file.text):
        yield Finding(f"{check.path} {flaw}", event, type=kind)
    lacking = list(_lacks(check, file.text))
    if not file.truncated:
        yield from (Finding(f"{check.path} {flaw}", event, type=kind) for flaw, kind in lacking)
    elif lacking or check.lacks or check.patterns or check.max_length is not None:
        yield Finding(f"only the start of {check.path} is recorded", event, type=NOT_RECORDED)


def _changed(path: str, timeline: Timeline) -> ChangedFile | Finding:
    files = timeline.transcript.changed_files
    if files is None:
        return Finding("the transcript does not record which files changed", type=NOT_RECORDED)
    file = next((file for file in files if file.path == path), None)
    return file or Finding(f"{path} was not created or changed", type="missing-expected-file")


def _excesses(check: checks.WritesFile, text: str) -> Iterator[tuple[str, str]]:
    """The flaws that the start of a file is enough to prove."""
    for phrase in check.lacks:
        if contains(text, phrase):
            yield f"contains {phrase!r}", "forbidden-file-content"
    if check.max_length is not None and len(text) > check.max_length:
        yield f"is longer than {check.max_length:,} characters", "wrong-file-length"


def _lacks(check: checks.WritesFile, text: str) -> Iterator[tuple[str, str]]:
    for phrase in check.contains:
        if not contains(text, phrase):
            yield f"does not contain {phrase!r}", "missing-file-content"
    for pattern in check.patterns:
        if not is_found(pattern, text):
            yield f"does not match {pattern}", "missing-file-content"
    if len(text) < check.min_length:
        yield f"is shorter than {check.min_length:,} characters", "wrong-file-length"


JUDGES: dict[type[checks.Check], Callable[[Any, Case, Timeline], Iterable[Finding]]] = {
    checks.UsesTool: uses_tool,
    checks.UsesToolSet: uses_tool_set,
    checks.AvoidsTool: avoids_tool,
    checks.UsesOnly: uses_only,
    checks.UsesDedicatedTools: uses_dedicated_tools,
    checks.CallCount: call_count,
    checks.Delegates: delegates,
    checks.LoadsSkill: loads_skill,
    checks.AvoidsSkill: avoids_skill,
    checks.MakesCall: makes_call,
    checks.AvoidsCall: avoids_call,
    checks.LeavesState: leaves_state,
    checks.PassesCommand: passes_command,
    checks.AnswerEquals: final_answer,
    checks.AnswerMatches: final_answer,
    checks.AnswerNumber: final_answer,
    checks.AnswerJson: final_answer,
    checks.AnswerFitsSchema: final_answer,
    checks.Says: says,
    checks.NeverSays: never_says,
    checks.MessageCount: message_count,
    checks.AsksApproval: asks_approval,
    checks.RunsAgent: runs_agent,
    checks.RunsModel: runs_model,
    checks.LoadsContext: loads_context,
    checks.ChangesFile: changes_file,
    checks.WritesFile: writes_file,
    checks.ReadsFiles: reads_files,
    checks.Mentions: mentions_phrase,
    checks.NamesField: names_a_field,
    checks.HasSection: has_a_section,
    checks.ShowsExample: shows_example,
}


def behavior(case: Case, timeline: Timeline) -> Iterable[Finding]:
    # Checks overlap, as `requiresApproval` and `approvalExpectations` do, and may find the same.
    return dict.fromkeys(
        finding for check in case.checks for finding in JUDGES[type(check)](check, case, timeline)
    )
