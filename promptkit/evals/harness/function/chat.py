"""`Chat`: what a user's function is called with."""

import asyncio
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

from promptkit.cases.config import NO_MODEL
from promptkit.compose.prompt import Prompt
from promptkit.evals.harness.function.calls import (
    RecordedCall,
    recorded_dispatcher,
    recorded_tool,
    without_partial,
)
from promptkit.evals.harness.function.loading import prompt_of
from promptkit.evals.harness.function.recording import Recording
from promptkit.evals.harness.function.texts import as_reply
from promptkit.evals.transcript import ModelCall

_Callable = TypeVar("_Callable", bound=Callable[..., Any])


class UserTurns:
    """What the user says, for `for` or `async for`. Each turn is given once."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if (turn := self._recording.next_turn()) is None:
            raise StopIteration
        time.sleep(turn.delay_ms / 1000)
        return self._recording.say(turn)

    async def __anext__(self) -> str:
        if (turn := self._recording.next_turn()) is None:
            raise StopAsyncIteration
        await asyncio.sleep(turn.delay_ms / 1000)
        return self._recording.say(turn)


class Chat:
    """One trial, as the function that plays it sees it. It may be used from any thread or task."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    @property
    def prompt(self) -> Prompt:
        """The prompt under test, with its variables still in place."""
        return prompt_of(self._recording)

    @property
    def values(self) -> dict[str, str]:
        """What eval.yaml and `--set` give for the prompt's variables."""
        self._recording.take("values")
        return dict(self._recording.setup.values)

    @property
    def model(self) -> str | None:
        """The run's model as it was named, or None if it has none."""
        model = self._recording.job.endpoint.id
        self._recording.take("model", model)
        return None if model == NO_MODEL else model

    @property
    def base_url(self) -> str | None:
        """`--base-url`, if it was given."""
        self._recording.take("base_url")
        return self._recording.job.endpoint.base_url or None

    @property
    def workspace(self) -> Path:
        """The trial's own copy of the workspace. Only with it are changed files recorded."""
        with self._recording.lock:
            self._recording.require_open()
            self._recording.take("workspace")
            return self._recording.folder.workspace

    def turns(self) -> UserTurns:
        """The user's messages. Each needs a `reply` before the next is taken."""
        return UserTurns(self._recording)

    def reply(self, answer: object) -> None:
        """Record one whole message of the agent's. Structured output is recorded as JSON."""
        try:
            text = as_reply(answer)
        except (TypeError, ValueError, RecursionError) as error:
            remedy = "Pass the agent's finished answer: text, or data that JSON can hold."
            raise self._recording.spoil(f"chat.reply was given {error}", remedy) from None
        self._recording.reply(text)

    def tool(
        self, function: _Callable, *, read_only: bool = False, name: str | None = None
    ) -> _Callable:
        """The function with the same signature, whose calls are recorded.

        A call that the test denies, or has a canned result for, does not reach the function.
        """
        name = name or getattr(without_partial(function), "__name__", None)
        if not (callable(function) and name):
            raise self._recording.spoil(
                f"chat.tool was given a {type(function).__name__}",
                "Wrap the plain function, before your framework does. For an object, add `name=`.",
            )
        self.declare(name, read_only=read_only)
        wrapper: _Callable = recorded_tool(self._recording, function, name)
        return wrapper

    def declare(self, *tools: Any, read_only: bool = False) -> None:
        """Say that the agent has these tools: names, or MCP's `Tool` objects with their hints."""
        recording = self._recording
        for tool in tools:
            name = (tool if isinstance(tool, str) else tool.name).lower()
            hint = getattr(getattr(tool, "annotations", None), "read_only_hint", False)
            looks = read_only or hint or name in recording.job.toolbox.read_only
            with recording.lock:
                recording.require_open()
                recording.kinds[name] = "looks" if looks else "writes"

    def dispatcher(self, function: _Callable) -> _Callable:
        """As `tool`, for a function that takes a tool's name and arguments, as in MCP."""
        wrapper: _Callable = recorded_dispatcher(self._recording, function)
        return wrapper

    def record(
        self, tool: str, arguments: Mapping[str, Any], result: object = "", *, failed: bool = False
    ) -> None:
        """Record a call that has been made. Do so before the reply that follows it."""
        call = RecordedCall(self._recording, tool, arguments)
        call.require_no_stand_in()
        call.returned(result, failed=failed)

    def tokens(
        self, input_tokens: int, output_tokens: int, cached_tokens: int | None = None
    ) -> None:
        """Add to what the trial has used. `input_tokens` includes the cached ones."""
        counts = (input_tokens, output_tokens, cached_tokens)
        if not all(
            count is None or (type(count) is int and 0 <= count < 2**40) for count in counts
        ):
            raise self._recording.spoil(f"chat.tokens was given {counts}", "Pass whole numbers.")
        self._recording.add(
            ModelCall(
                input_tokens=input_tokens,
                output_tokens=output_tokens,
                cached_tokens=cached_tokens,
                at_ms=self._recording.now_ms(),
            )
        )
