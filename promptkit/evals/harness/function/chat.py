"""`Chat`, which a user's function is called with, and the replies and calls that it records."""

import asyncio
import copy
import dataclasses
import functools
import inspect
import json
import re
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Set,
)
from contextlib import aclosing, closing, contextmanager
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

import attrs

from promptkit.cases.case import find_result
from promptkit.cases.config import NO_MODEL
from promptkit.compose.prompt import Prompt
from promptkit.evals.harness.builtin_tools import subject_of
from promptkit.evals.harness.function.recording import Recording, on_behalf_of, prompt_of
from promptkit.evals.transcript import ModelCall, recordable
from promptkit.tools import given_paths

_Callable = TypeVar("_Callable", bound=Callable[..., Any])

MAX_RECORDED_OUTPUT = 2**20
MAX_STATE = 10_000_000

_DENIED = "The user denied permission for this call."
_NO_STAND_IN = object()
_FRAMEWORK_CONTEXTS = ("Context", "RunContext", "RunContextWrapper", "ToolContext")
_ADDRESS = re.compile(r"<[^\n]* at 0x[0-9a-fA-F]+>")


def as_reply(answer: object) -> str:
    """Text as it is, and data as JSON. Raises if any part of it has no text form."""
    if answer is None or (isinstance(answer, str) and _ADDRESS.fullmatch(answer)):
        raise TypeError(answer)
    if isinstance(answer, str):
        return answer
    return json.dumps(answer, default=_plain_or_refused, ensure_ascii=False)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)


def as_json(value: object) -> str:
    """Whatever JSON cannot hold is given as its text."""
    try:
        return json.dumps(value, default=_plain, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        is_mapping = isinstance(value, dict)
        return json.dumps({str(k): str(v) for k, v in value.items()} if is_mapping else str(value))  # type: ignore[attr-defined]


def _plain_or_refused(value: Any) -> object:
    if isinstance(value, Set):
        return sorted(value, key=str)
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    is_data = hasattr(value, "model_dump") or dataclasses.is_dataclass(value)
    if isinstance(value, type) or not (is_data or isinstance(value, Mapping) or _has_text(value)):
        raise TypeError(f"{type(value).__name__}, which has no text form")
    return _plain(value)


def _has_text(value: object) -> bool:
    """A stream or bytes may describe itself, but that is not what it holds."""
    if isinstance(value, Iterable | AsyncIterable) or inspect.isawaitable(value):
        return False
    return type(value).__str__ is not object.__str__ and not _ADDRESS.search(str(value))


def _plain(value: Any) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Decimal) and value.is_finite() and Decimal(str(float(value))) == value:
        return float(value)
    return value.value if isinstance(value, Enum) else str(value)


class RecordedCall:
    """A call, which stands in the transcript from the moment that it is made."""

    def __init__(self, recording: Recording, tool: str, arguments: Mapping[str, Any]) -> None:
        self._recording = recording
        sent = {
            name: value
            for name, value in dict(arguments).items()
            if type(value).__name__ not in _FRAMEWORK_CONTEXTS
        }
        sent = recordable(json.loads(as_json(sent)))
        is_read_only = tool.lower() in recording.job.toolbox.read_only
        with recording.lock:
            recording.require_open()
            kind = recording.kinds.setdefault(tool.lower(), "looks" if is_read_only else "writes")
        self._is_denied = kind != "looks" and not recording.grants(tool, subject_of(sent))
        self._is_canned = any(canned.is_for(tool) for canned in recording.job.canned)
        self._canned = find_result(recording.job.canned, tool, sent)
        paths = tuple(given_paths(tool, sent))
        self._call = recording.begin_call(tool, arguments=sent, paths=paths)

    def stand_in(self) -> object:
        """What the test answers in the tool's place, or `_NO_STAND_IN` if the tool is to run."""
        if self._is_denied:
            self._recording.finish_call(
                self._call, status="denied", permission="denied", output=_DENIED
            )
            return _DENIED
        if canned := self._canned:
            self.returned(canned.text, failed=canned.failed)
            return json.loads(canned.text) if canned.is_json else canned.text
        if self._is_canned:
            call = self._call
            message = f"no canned result fits {call.tool}({subject_of(call.arguments)[:200]})"
            raise self._recording.spoil(message, "End its list with an entry without `when`.")
        return _NO_STAND_IN

    def require_no_stand_in(self) -> None:
        if self._is_denied or self._is_canned:
            what = "denies" if self._is_denied else "has a canned result for"
            tool = self._call.tool
            message = f"the test {what} {tool}, which the function does not let promptkit answer"
            raise self._recording.spoil(message, "Wrap that tool with `chat.tool`.")

    def returned(self, result: object, *, failed: bool = False) -> None:
        """MCP's results say themselves whether they are errors."""
        failed = failed or getattr(result, "is_error", None) is True
        output = as_text(_content(result))[:MAX_RECORDED_OUTPUT]
        # A stream that is not a generator cannot be followed, and may yet fail.
        is_open = isinstance(result, Iterator | AsyncIterator)
        status = "failed" if failed else "unknown" if is_open else "ok"
        self._recording.finish_call(self._call, status=status, output=output)

    def run(self, work: Callable[[], Any]) -> Any:
        """Do the work and record how it ends, which for an awaitable or a generator is later.

        The work belongs to this call's trial, in whichever thread or task a framework does it.
        """
        with self._recording_failure(), on_behalf_of(self._recording):
            result = work()
        if inspect.isawaitable(result):
            return self._awaited(result)
        if isinstance(result, Generator):
            return self._yielded(result)
        if isinstance(result, AsyncGenerator):
            return self._yielded_async(result)
        self.returned(result)
        return result

    async def _awaited(self, pending: Awaitable[Any]) -> Any:
        with self._recording_failure(), on_behalf_of(self._recording):
            result = await pending
        return self.run(lambda: result)

    def _yielded(self, source: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        items, sent = [], None
        with self._recording_failure(), closing(source):
            try:
                while True:
                    with on_behalf_of(self._recording):
                        items.append(source.send(sent))
                    sent = yield items[-1]
            except StopIteration as end:
                self.returned(items)
                return end.value

    async def _yielded_async(self, source: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
        items, sent = [], None
        with self._recording_failure():
            async with aclosing(source):
                try:
                    while True:
                        with on_behalf_of(self._recording):
                            items.append(await source.asend(sent))
                        sent = yield items[-1]
                except StopAsyncIteration:
                    self.returned(items)

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.raised(error)
            raise

    def raised(self, error: Exception) -> None:
        self.returned(f"{type(error).__name__}: {error}", failed=True)


def recorded_tool(recording: Recording, function: _Callable, name: str) -> _Callable:
    signature = _open_signature(function)

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            arguments = _named(signature.bind(*args, **kwargs))
        except TypeError as error:
            # It is still an attempt, which `mustNotCall` has to see.
            sent = dict(zip(signature.parameters, args, strict=False)) | kwargs
            RecordedCall(recording, name, sent).raised(error)
            raise
        made = RecordedCall(recording, name, arguments)
        if (result := made.stand_in()) is not _NO_STAND_IN:
            return _as_result_of(function, result)
        return made.run(lambda: function(*args, **kwargs))

    wrapper = _like(function, call)
    wrapper.__name__ = name
    return wrapper


def without_partial(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.func if isinstance(function, functools.partial) else function


def _as_result_of(function: Callable[..., Any], result: object) -> object:
    """The caller of a generator function loops over what it gets, so that has one item."""

    async def stream() -> AsyncIterator[object]:
        yield result

    if inspect.isasyncgenfunction(function):
        return stream()
    return (item for item in [result]) if inspect.isgeneratorfunction(function) else result


def _like(function: _Callable, call: Callable[..., Any]) -> _Callable:
    """`call`, with the function's signature and docstring, and async if the function is."""

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    plain = without_partial(function)
    is_async = any(map(inspect.iscoroutinefunction, (plain, type(plain).__call__)))
    wrapper: Any = functools.wraps(plain)(call_async if is_async else call)
    if plain is not function:
        wrapper.__signature__ = _open_signature(function)
        kept = (*wrapper.__signature__.parameters, "return")
        wrapper.__annotations__ = {k: v for k, v in wrapper.__annotations__.items() if k in kept}
    return cast(_Callable, wrapper)


def _open_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Without what a partial has bound, such as a client or a key, which no model should see."""
    signature = inspect.signature(function)
    bound = function.keywords if isinstance(function, functools.partial) else {}
    return signature.replace(
        parameters=[p for p in signature.parameters.values() if p.name not in bound]
    )


def _named(bound: inspect.BoundArguments) -> dict[str, Any]:
    bound.apply_defaults()
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        if bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            named |= value
        else:
            named[name] = value
    return named


def _content(result: Any) -> object:
    """The text of an MCP result. Any other result is returned as it is."""
    if hasattr(result, "is_error") and isinstance(getattr(result, "content", None), list):
        return "\n".join(as_text(getattr(block, "text", block)) for block in result.content)
    return result


class UserTurns:
    """What the user says, for `for` or `async for`. Each turn is given once."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if (text := self._recording.next_turn(blocks=True).result()) is None:
            raise StopIteration
        return text

    async def __anext__(self) -> str:
        if (text := await asyncio.wrap_future(self._recording.next_turn(blocks=False))) is None:
            raise StopAsyncIteration
        return text


class CaseView(NamedTuple):
    """What a function may know of its test, so as to set up its world."""

    id: str
    row: dict[str, Any] | None
    """The cells of its data set's row, by column; None without a data set."""


class Chat:
    """One trial, as the function that plays it sees it. It may be used from any thread or task."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    @property
    def prompt(self) -> Prompt:
        """The prompt under test, with its variables still in place."""
        return prompt_of(self._recording)

    @property
    def values(self) -> dict[str, Any]:
        """The test's `variables`, over what eval.yaml and `--set` give for the prompt's."""
        self._recording.take("values")
        return copy.deepcopy(self._recording.setup.values) | self._recording.job.case.values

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

    @property
    def case(self) -> CaseView:
        """The test's `id` and its data set's `row`."""
        self._recording.take("case")
        case = self._recording.job.case
        return CaseView(case.id, copy.deepcopy(case.row.written) if case.row else None)

    @property
    def history(self) -> list[dict[str, Any]]:
        """The test's earlier messages, in OpenAI's chat form. They go before the first turn."""
        self._recording.take("history")
        return [part for said in self._recording.job.case.history for part in said.in_chat_form()]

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

    def state(self, value: object) -> None:
        """Record a copy of how the agent left its world, for the test's `state`."""
        recording = self._recording
        recording.redactor.catch_up()
        try:
            data = json.loads(json.dumps(value, default=_plain_or_refused, allow_nan=False))
            text = json.dumps(recording.redactor.data(data), ensure_ascii=False)
        except (TypeError, ValueError, RecursionError) as error:
            remedy = "Pass data that JSON can hold."
            raise recording.spoil(f"chat.state cannot record its value: {error}", remedy) from None
        if len(text) > MAX_STATE:
            message = f"chat.state was given over {MAX_STATE:,} characters of JSON"
            raise recording.spoil(message, "Pass only the part that the tests check.")
        with recording.lock:
            recording.require_open()
            recording.state, recording.state_superseded_by = text, None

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
        return recorded_tool(self._recording, function, name)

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

        def call(
            name: str, arguments: Mapping[str, Any] | None = None, *more: Any, **options: Any
        ) -> Any:
            made = RecordedCall(self._recording, name, arguments or {})
            made.require_no_stand_in()
            return made.run(lambda: function(name, arguments, *more, **options))

        return _like(function, call)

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
                at_ms=self._recording.clock.now_ms(),
            )
        )
