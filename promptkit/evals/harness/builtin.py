"""The builtin harness: a tool loop between a model and a trial's folder."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import attrs

from promptkit.cases.case import ANY_TOOL
from promptkit.cases.history import EarlierMessage
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Agent, Emit, Harness, Job, Needs
from promptkit.evals.harness.builtin_skills import Skills, skill_tool
from promptkit.evals.harness.builtin_tools import (
    ToolAnswers,
    builtin_tools,
    checked_arguments,
    own_tools,
    subject_of,
    unsent,
    use_file_tool,
)
from promptkit.evals.harness.final_check import finish_trial
from promptkit.evals.harness.sandbox import run_confined
from promptkit.evals.harness.settings import PERMISSIONS, Controls, Permissions, read_controls
from promptkit.evals.harness.trial import (
    OUT_OF_RESOURCES,
    RefereedTrial,
    ToolFailure,
    TrialFolder,
    ended_by,
    machine_fault,
)
from promptkit.evals.models.chat import Call, Instruction, Reply, Request, Tool, ToolResult, Turn
from promptkit.evals.models.pool import Models
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import Transcript, recordable
from promptkit.tools import GENERAL_SUBAGENTS, SKILL, TASK, kinds_of, traits


class BuiltinHarness(Harness):
    """Runs trials in this process."""

    needs = Needs(tool_schemas=True)
    applies = PERMISSIONS.union(Controls._fields)

    def __init__(self) -> None:
        super().__init__()
        self._redactor = Redactor()
        self._answers = ToolAnswers(self._resources, self._redactor)

    async def prepare(self, jobs: Sequence[Job]) -> None:
        for endpoint in dict.fromkeys(job.endpoint for job in jobs):
            await self._models.check(endpoint)
        for fingerprint, agent in {job.agent.fingerprint: job.agent for job in jobs}.items():
            own = [job for job in jobs if job.agent.fingerprint == fingerprint]
            await self._answers.prepare(agent, own)

    async def play(self, job: Job, emit: Emit) -> Transcript:
        trial = _BuiltinTrial(job, self._redactor, emit, self._models, self._answers)
        with closing(trial):
            return await trial.play()


@attrs.define
class _Conversation:
    agent: Agent
    parent: str | None
    own: dict[str, Tool]
    builtin: dict[str, Tool]
    permissions: Permissions
    turns: list[Turn]

    def offered(self) -> list[Tool]:
        tools = (*self.own.values(), *self.builtin.values())
        return [tool for tool in tools if self.permissions.offers(tool.name)]


def _as_turns(messages: Iterable[EarlierMessage]) -> Iterator[Turn]:
    """The calls get new ids, since providers differ in which they accept, and logs repeat some."""
    ids = (f"call{number:05}" for number in itertools.count())
    for role, text, earlier in messages:
        calls = tuple(Call(next(ids), call.tool, json.loads(call.arguments)) for call in earlier)
        if role == "assistant":
            yield Reply(text, calls, is_given=True)
        else:
            yield text if role == "user" else Instruction(text)
        for call, answered in zip(calls, earlier, strict=True):
            yield ToolResult(call.id, answered.result, failed=False)


class _BuiltinTrial(RefereedTrial):
    def __init__(
        self, job: Job, redactor: Redactor, emit: Emit, models: Models, answers: ToolAnswers
    ) -> None:
        super().__init__(job, redactor, emit)
        self._models = models
        self._answers = answers
        self.folder = TrialFolder(job.workspace, job.keep_in, job.skills.values())
        self._skills = Skills(job, self.folder)

    async def play(self) -> Transcript:
        job, cause = self.job, None
        try:
            if job.keep_in:
                self.folder.make()
            self._main = self._begin(job.agent)
            self._main.turns += _as_turns(job.case.history)
            while await self.play_turn(self._models):
                pass
        except PromptkitError as failure:
            cause = failure
        for canned in job.case.tool_results:
            if canned.tool not in (*self.kinds, ANY_TOOL):
                self.not_applied[f"toolResults.{canned.tool}"] = "the agent has no such tool"
        tested = job.skills.get(job.agent.skill or "")
        for key in tested.settings if tested else ():
            self.not_applied[key] = "this harness has no such setting for a skill"
        transcript = ended_by(cause, self.transcript(), self.redactor)
        if not builtin_tools(job.agent, job.toolbox):
            # Whatever files the user's tools change, they are not in the workspace.
            return attrs.evolve(transcript, changed_files=None)
        return await finish_trial(self, transcript)

    async def say(self, text: str) -> None:
        await self._answer(self._main, text)

    def _begin(self, agent: Agent, parent: str | None = None) -> _Conversation:
        job = self.job
        own, builtin = own_tools(agent), builtin_tools(agent, job.toolbox)
        if not agent.tools.sha256:
            builtin = builtin | skill_tool(job)
        kinds = {name: self._answers.kind(name, job.toolbox) for name in own}
        self.kinds |= kinds_of(*builtin)
        self.kinds |= {name.lower(): kind for name, kind in kinds.items()}
        for key, why in unsent(agent):
            self.note_not_applied(agent, key, why)
        permissions = Permissions(
            agent.settings,
            # As in OpenCode, a subagent cannot delegate further.
            without=[TASK] if parent else [],
            asking=[name for name, kind in kinds.items() if kind != "looks"],
        )
        turns = [*_as_turns(agent.messages)]
        return _Conversation(agent, parent, own, builtin, permissions, turns)

    async def _answer(self, conversation: _Conversation, text: str) -> str:
        """Say `text`, and run the model's calls until it replies without one."""
        conversation.turns.append(text)
        self.add_message("user", text, conversation.parent)
        self.clock.touch()
        steps_left = read_controls(conversation.agent.settings).steps or float("inf")
        before: Reply | None = None
        while True:
            # A model may end its turn in silence once it has the result of its last call. Only
            # Claude is known to mean that even if it gave no answer beside the call.
            is_claude = self.job.endpoint.protocol == "messages"
            may_be_empty = before is not None and (is_claude or bool(before.text.strip()))
            reply = await self._ask(
                conversation, may_call_tools=steps_left > 0, may_be_empty=may_be_empty
            )
            steps_left -= 1
            conversation.turns.append(reply)
            if not reply.calls:
                return before.text if before and reply.is_empty else reply.text
            before = reply
            for call in reply.calls:
                conversation.turns.append(await self._use_tool(conversation, call))

    async def _ask(
        self, conversation: _Conversation, *, may_call_tools: bool, may_be_empty: bool
    ) -> Reply:
        job, controls = self.job, read_controls(conversation.agent.settings)
        request = Request(
            system=conversation.agent.text,
            turns=conversation.turns,
            max_tokens=job.max_tokens,
            tools=conversation.offered(),
            may_call_tools=may_call_tools,
            temperature=controls.temperature,
            top_p=controls.top_p,
            effort=controls.effort,
            seed=controls.seed,
            on_wait=self.clock.touch,
            timeout=None,
        )
        for _ in range(2):
            self.count_step(object())
            start = self.clock.now_ms()
            reply = await self._models[job.endpoint].complete(request)
            self.clock.touch()
            took = self.clock.now_ms() - start
            self.add(reply.as_call(at_ms=start, duration_ms=took, parent=conversation.parent))
            if reply.text.strip():
                self.add_message("assistant", reply.text, conversation.parent)
            for name, why in reply.not_applied:
                self.note_not_applied(conversation.agent, name, why)
            if reply.incomplete:
                raise PromptkitError(reply.incomplete)
            if may_be_empty or not reply.is_empty:
                return reply
        raise PromptkitError(Problem("the model's reply was empty, twice", "Check the model."))

    async def _use_tool(self, conversation: _Conversation, call: Call) -> ToolResult:
        sent = recordable(call.arguments) if isinstance(call.arguments, dict) else {}
        event = self.begin_call(call.tool, arguments=sent, parent=conversation.parent)
        outcome: dict[str, Any] = {"status": "ok"}
        try:
            output = await self._carry_out(conversation, call, event.id, outcome)
        except (ToolFailure, OSError, ValueError, NotImplementedError, RecursionError) as failure:
            if isinstance(failure, OSError) and failure.errno in OUT_OF_RESOURCES:
                raise machine_fault(f"carry out {call.tool}", failure) from None
            output = getattr(failure, "strerror", None) or str(failure)
            outcome["status"] = "denied" if outcome["status"] == "denied" else "failed"
        output = self.redactor.text(output)
        self.finish_call(event, output=output, **outcome)
        self.clock.touch()
        return ToolResult(call.id, output, failed=outcome["status"] != "ok")

    async def _carry_out(
        self, conversation: _Conversation, call: Call, event_id: str, outcome: dict[str, Any]
    ) -> str:
        """The call's output. What else its event should say is put into `outcome`."""

        def authorise(subject: str) -> None:
            is_allowed = self.allows(event_id, conversation.permissions, [(call.tool, subject)])
            outcome["permission"] = self.decisions[event_id]
            if not is_allowed:
                outcome["status"] = "denied"
                by_settings = outcome["permission"] == "none"
                who = "Your settings deny" if by_settings else "The user denied permission for"
                raise ToolFailure(f"{who} this call.")

        if call.tool in conversation.own:
            authorise(subject_of(call.arguments))
            return await self._answers.answer(self.job, conversation.own[call.tool], call)
        if call.tool not in conversation.builtin:
            raise ToolFailure(f"There is no tool {call.tool!r}.")
        arguments = checked_arguments(conversation.builtin[call.tool], call.arguments)
        tool = traits(call.tool)
        subject = arguments.get(tool.subject or "", ".")
        if tool.kind == "shell":
            authorise(subject)
            return await self._bash(arguments, outcome)
        if tool.kind == "delegates":
            authorise(subject)
            agent = self._subagent(subject.rpartition("/")[2])
            await self._answers.prepare(agent, [self.job])
            return await self._answer(self._begin(agent, event_id), arguments["prompt"])
        if call.tool == SKILL:
            authorise(subject)
            return self._skills.load(arguments)
        outcome["paths"] = (subject,)
        path = self.folder.resolve(self._skills.meant_by(subject) if tool.shows else subject)
        outcome["paths"] = (name := self.folder.name(path),)
        authorise(name)
        return await use_file_tool(call.tool, path, arguments, self.folder)

    def _subagent(self, name: str) -> Agent:
        if isinstance(agent := self.job.subagent(name), str):
            raise PromptkitError(Problem(f"the subagent {name} cannot be used", agent))
        if agent is None and name in self.job.skills:
            raise ToolFailure(f"{name} is a skill, and no subagent. Load it with the skill tool.")
        if agent is None and name not in GENERAL_SUBAGENTS:
            why = "the project has none of that name, so the caller's prompt stood in"
            self.not_applied[f"the subagent {name}"] = why
        return agent or self.job.agent

    async def _bash(self, arguments: dict[str, Any], outcome: dict[str, Any]) -> str:
        if "\0" in arguments["command"]:
            raise ToolFailure("The command has a NUL character.")
        limit = max(arguments.get("timeout", 0), 0)
        code, output = await run_confined(
            arguments["command"],
            self.job.shell,
            self.folder,
            seconds=min(limit, 2 * self.job.timeout_ms) / 1000 or None,
            on_output=self.clock.touch,
        )
        outcome |= {"exit_code": code, "status": "ok" if code == 0 else "failed"}
        if code is None:
            return f"{output}\n(Stopped after {limit} ms.)"
        if code:
            return f"{output}\n(Exit code {code}.){self._skills.hint(arguments['command'])}"
        return output or "(No output.)"
