"""The builtin harness: a tool loop between a model and a trial's folder."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Agent, Clock, Harness, Job, Needs, ended_by, out_of_steps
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
from promptkit.evals.harness.settings import (
    PERMISSIONS,
    Controls,
    Permissions,
    labelled,
    read_controls,
    spelling,
)
from promptkit.evals.harness.trial_folder import (
    OUT_OF_RESOURCES,
    ToolFailure,
    TrialFolder,
    machine_fault,
)
from promptkit.evals.models.chat import Call, Model, Reply, Request, Tool, ToolResult, Turn
from promptkit.evals.models.pool import Models
from promptkit.evals.secrets import TranscriptRedactor
from promptkit.evals.transcript import Event, Message, ModelCall, ToolCall, Transcript, recordable
from promptkit.tools import TASK, Kind, kinds_of, traits


class BuiltinHarness(Harness):
    """Runs trials in this process."""

    needs = Needs(tool_schemas=True)
    applies = PERMISSIONS.union(Controls._fields)

    def __init__(self) -> None:
        super().__init__()
        self._models = Models()
        self._resources.push_async_exit(self._models)
        self._redactor = TranscriptRedactor()
        self._answers = ToolAnswers(self._resources, self._redactor)

    async def prepare(self, jobs: Sequence[Job]) -> None:
        for endpoint in dict.fromkeys(job.endpoint for job in jobs):
            await self._models.check(endpoint)
        for agent in {job.agent.digest: job.agent for job in jobs}.values():
            await self._answers.prepare(agent, [j for j in jobs if j.agent.digest == agent.digest])

    async def run(self, job: Job, emit: Callable[[Event], None]) -> Transcript:
        folder = TrialFolder(job.workspace, job.keep_in)
        try:
            model = self._models[job.endpoint]
            transcript = await _Trial(
                job, model, folder, self._answers, self._redactor, emit
            ).play()
            if not builtin_tools(job.agent, job.toolbox):
                # Whatever files the user's tools change, they are not in the workspace.
                return attrs.evolve(transcript, changed_files=None)
            return await finish_trial(job, folder, transcript, self._redactor)
        finally:
            folder.remove()


@attrs.define
class _Conversation:
    agent: Agent
    parent: str | None
    own: dict[str, Tool]
    builtin: dict[str, Tool]
    permissions: Permissions
    turns: list[Turn] = attrs.Factory(list)
    controls: Controls = attrs.field(init=False)

    @controls.default
    def _controls(self) -> Controls:
        return read_controls(self.agent.settings)

    def offered(self) -> list[Tool]:
        tools = (*self.own.values(), *self.builtin.values())
        return [tool for tool in tools if self.permissions.offers(tool.name)]


class _Trial:
    def __init__(
        self,
        job: Job,
        model: Model,
        folder: TrialFolder,
        answers: ToolAnswers,
        redactor: TranscriptRedactor,
        emit: Callable[[Event], None],
    ) -> None:
        self._job = job
        self._model = model
        self._folder = folder
        self._answers = answers
        self._kinds: dict[str, Kind] = {}
        self._redactor = redactor
        self._emit = emit
        self._clock = Clock(job.timeout_ms)
        self._events: list[Event] = []
        self._not_applied: dict[str, str] = {}
        self._steps = self._granted = 0

    async def play(self) -> Transcript:
        job, cause = self._job, None
        try:
            if job.keep_in:
                self._folder.make()
            conversation = self._begin(job.agent)
            for turn in job.case.turns:
                await asyncio.sleep(turn.delay_ms / 1000)
                self._steps = 0
                async with self._clock.turn():
                    await self._answer(conversation, turn.text)
        except PromptkitError as failure:
            cause = failure
        for canned in job.case.tool_results:
            if canned.tool not in self._kinds:
                self._not_applied[f"toolResults.{canned.tool}"] = "the agent has no such tool"
        transcript = Transcript(
            events=tuple(self._events),
            agent=job.agent.profile,
            model=job.endpoint.id,
            duration_ms=self._clock.now_ms(),
            not_applied=self._not_applied,
            tools=self._kinds,
        )
        return ended_by(cause, transcript, self._redactor)

    def _begin(self, agent: Agent, parent: str | None = None) -> _Conversation:
        job = self._job
        own, builtin = own_tools(agent), builtin_tools(agent, job.toolbox)
        kinds = {name: self._answers.kind(name, job.toolbox) for name in own}
        self._kinds |= kinds_of(*builtin)
        self._kinds |= {name.lower(): kind for name, kind in kinds.items()}
        for key, why in unsent(agent):
            self._not_applied[labelled(key, agent.profile, job.agent.profile)] = why
        permissions = Permissions(
            agent.settings,
            # As in OpenCode, a subagent cannot delegate further.
            without=[TASK] if parent else [],
            asking=[name for name, kind in kinds.items() if kind != "looks"],
        )
        return _Conversation(agent, parent, own, builtin, permissions)

    async def _answer(self, conversation: _Conversation, text: str) -> str:
        """Say `text`, and run the model's calls until it replies without one."""
        conversation.turns.append(text)
        self._say("user", text, conversation)
        steps_left = conversation.controls.steps or float("inf")
        before: Reply | None = None
        while True:
            # A model may end its turn in silence once it has the result of its last call. Only
            # Claude is known to mean that even if it gave no answer beside the call.
            is_claude = self._job.endpoint.protocol == "messages"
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
        job, controls = self._job, conversation.controls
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
            on_wait=self._clock.touch,
            timeout=None,
        )
        for _ in range(2):
            if self._steps >= job.max_steps:
                raise out_of_steps(job)
            self._steps += 1
            start = self._clock.now_ms()
            reply = await self._model.complete(request)
            self._record(
                ModelCall(
                    input_tokens=reply.input_tokens,
                    output_tokens=reply.output_tokens,
                    cached_tokens=reply.cached_tokens,
                    at_ms=start,
                    duration_ms=self._clock.now_ms() - start,
                    parent=conversation.parent,
                    stamp=reply.stamp,
                )
            )
            if reply.text.strip():
                self._say("assistant", reply.text, conversation)
            for name, why in reply.not_applied:
                agent = conversation.agent
                key = labelled(spelling(agent.settings, name), agent.profile, job.agent.profile)
                self._not_applied[key] = why
            if reply.incomplete:
                raise PromptkitError(reply.incomplete)
            if may_be_empty or not reply.is_empty:
                return reply
        raise PromptkitError(Problem("the model's reply was empty, twice", "Check the model."))

    async def _use_tool(self, conversation: _Conversation, call: Call) -> ToolResult:
        index = len(self._events)
        sent = recordable(call.arguments) if isinstance(call.arguments, dict) else {}
        # It is recorded first, so that it stands before its sub-conversation and survives an error.
        event = ToolCall(
            id=f"call-{index}",
            tool=call.tool,
            arguments=sent,
            status="failed",
            output="(interrupted)",
            at_ms=self._clock.now_ms(),
            parent=conversation.parent,
        )
        self._events.append(self._redactor.record(event))
        outcome: dict[str, Any] = {"status": "ok"}
        try:
            output = await self._carry_out(conversation, call, event.id, outcome)
        except (ToolFailure, OSError, ValueError, NotImplementedError, RecursionError) as failure:
            if isinstance(failure, OSError) and failure.errno in OUT_OF_RESOURCES:
                raise machine_fault(f"carry out {call.tool}", failure) from None
            output = getattr(failure, "strerror", None) or str(failure)
            outcome["status"] = "denied" if outcome["status"] == "denied" else "failed"
        output = self._redactor.text(output)
        duration = self._clock.now_ms() - (event.at_ms or 0)
        event = attrs.evolve(event, output=output, duration_ms=duration, **outcome)
        self._events[index] = self._redactor.record(event)
        self._clock.touch()
        self._emit(self._events[index])
        return ToolResult(call.id, output, failed=outcome["status"] != "ok")

    async def _carry_out(
        self, conversation: _Conversation, call: Call, event_id: str, outcome: dict[str, Any]
    ) -> str:
        """The call's output. What else its event should say is put into `outcome`."""
        if call.tool in conversation.own:
            self._authorise(conversation, call.tool, subject_of(call.arguments), outcome)
            return await self._answers.answer(self._job, conversation.own[call.tool], call)
        if call.tool not in conversation.builtin:
            raise ToolFailure(f"There is no tool {call.tool!r}.")
        arguments = checked_arguments(call.tool, call.arguments)
        tool = traits(call.tool)
        subject = arguments.get(tool.subject or "", ".")
        if tool.kind == "shell":
            self._authorise(conversation, call.tool, subject, outcome)
            return await self._bash(arguments, outcome)
        if tool.kind == "delegates":
            self._authorise(conversation, call.tool, subject, outcome)
            name = subject.rpartition("/")[2]
            agent = self._job.subagents.get(name, self._job.agent)
            if isinstance(agent, str):
                raise PromptkitError(Problem(f"the subagent {name} cannot be used", agent))
            await self._answers.prepare(agent, [self._job])
            return await self._answer(self._begin(agent, event_id), arguments["prompt"])
        outcome["paths"] = (subject,)
        path = self._folder.resolve(subject)
        outcome["paths"] = (name := self._folder.name(path),)
        self._authorise(conversation, call.tool, name, outcome)
        return await use_file_tool(call.tool, path, arguments, self._folder)

    def _authorise(
        self, conversation: _Conversation, tool: str, subject: str, outcome: dict[str, Any]
    ) -> None:
        action = conversation.permissions.action(tool, subject)
        if action == "ask":
            granted = self._job.case.approval.decide(tool, subject, self._granted)
            self._granted += granted
            outcome["permission"] = "granted" if granted else "denied"
        if action == "deny" or outcome.get("permission") == "denied":
            outcome["status"] = "denied"
            who = "Your settings deny" if action == "deny" else "The user denied permission for"
            raise ToolFailure(f"{who} this call.")

    async def _bash(self, arguments: dict[str, Any], outcome: dict[str, Any]) -> str:
        if "\0" in arguments["command"]:
            raise ToolFailure("The command has a NUL character.")
        limit = max(arguments.get("timeout", 0), 0)
        code, output = await run_confined(
            arguments["command"],
            self._job.shell,
            self._folder,
            seconds=min(limit, 2 * self._job.timeout_ms) / 1000 or None,
            on_output=self._clock.touch,
        )
        outcome |= {"exit_code": code, "status": "ok" if code == 0 else "failed"}
        if code is None:
            return f"{output}\n(Stopped after {limit} ms.)"
        return f"{output}\n(Exit code {code}.)" if code else output or "(No output.)"

    def _say(self, role: Any, text: str, conversation: _Conversation) -> None:
        at, parent = self._clock.now_ms(), conversation.parent
        self._record(Message(role=role, text=text, at_ms=at, parent=parent))

    def _record(self, event: Event) -> None:
        self._events.append(event := self._redactor.record(event))
        self._clock.touch()
        self._emit(event)
