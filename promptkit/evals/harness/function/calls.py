"""Recording the calls that a user's agent makes of its own tools."""

import functools
import inspect
import json
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterator,
    Mapping,
)
from contextlib import aclosing, closing, contextmanager
from typing import Any

from promptkit.cases.case import find_result
from promptkit.evals.harness.function.loading import on_behalf_of
from promptkit.evals.harness.function.recording import Recording
from promptkit.evals.harness.function.texts import as_json, as_text
from promptkit.evals.harness.own_tools import subject_of
from promptkit.evals.transcript import ToolCall, recordable
from promptkit.tools import given_paths

MAX_RECORDED_OUTPUT = 2**20

_DENIED = "The user denied permission for this call."
_NO_STAND_IN = object()
_FRAMEWORK_CONTEXTS = ("Context", "RunContext", "RunContextWrapper", "ToolContext")


class RecordedCall:
    """A call, which stands in the transcript from the moment that it is made."""

    def __init__(self, recording: Recording, tool: str, arguments: Mapping[str, Any]) -> None:
        self._recording = recording
        self._tool = tool
        sent = {
            name: value
            for name, value in dict(arguments).items()
            if type(value).__name__ not in _FRAMEWORK_CONTEXTS
        }
        self._arguments = recordable(json.loads(as_json(sent)))
        is_read_only = tool.lower() in recording.job.toolbox.read_only
        with recording.lock:
            recording.require_open()
            kind = recording.kinds.setdefault(tool.lower(), "looks" if is_read_only else "writes")
        self._is_denied = kind != "looks" and not recording.grants(
            tool, subject_of(self._arguments)
        )
        results = (*recording.job.case.tool_results, *recording.job.toolbox.results)
        self._is_canned = any(canned.tool == tool.lower() for canned in results)
        self._canned = find_result(results, tool, self._arguments)
        event = ToolCall(
            id="",
            tool=tool,
            arguments=self._arguments,
            status="failed",
            output="(interrupted)",
            paths=tuple(given_paths(tool, self._arguments)),
            at_ms=recording.now_ms(),
        )
        self._index = recording.add(event, is_complete=False)

    def stand_in(self) -> object:
        """What the test answers in the tool's place, or `_NO_STAND_IN` if the tool is to run."""
        if self._is_denied:
            self._recording.finish_call(
                self._index, status="denied", permission="denied", output=_DENIED
            )
            return _DENIED
        if canned := self._canned:
            self.returned(canned.text, failed=canned.failed)
            return json.loads(canned.text) if canned.is_json else canned.text
        if self._is_canned:
            message = f"no canned result fits {self._tool}({subject_of(self._arguments)[:200]})"
            raise self._recording.spoil(message, "End its list with an entry without `when`.")
        return _NO_STAND_IN

    def require_no_stand_in(self) -> None:
        if self._is_denied or self._is_canned:
            what = "denies" if self._is_denied else "has a canned result for"
            message = (
                f"the test {what} {self._tool}, which the function does not let promptkit answer"
            )
            raise self._recording.spoil(message, "Wrap that tool with `chat.tool`.")

    def returned(self, result: object, *, failed: bool = False) -> None:
        """MCP's results say themselves whether they are errors."""
        failed = failed or getattr(result, "is_error", None) is True
        output = as_text(_content(result))[:MAX_RECORDED_OUTPUT]
        # A stream that is not a generator cannot be followed, and may yet fail.
        is_open = isinstance(result, Iterator | AsyncIterator)
        status = "failed" if failed else "unknown" if is_open else "ok"
        self._recording.finish_call(self._index, status=status, output=output)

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


def recorded_tool(recording: Recording, function: Callable[..., Any], name: str) -> Any:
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


def recorded_dispatcher(recording: Recording, function: Callable[..., Any]) -> Any:
    def call(
        name: str, arguments: Mapping[str, Any] | None = None, *more: Any, **options: Any
    ) -> Any:
        made = RecordedCall(recording, name, arguments or {})
        made.require_no_stand_in()
        return made.run(lambda: function(name, arguments, *more, **options))

    return _like(function, call)


def without_partial(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.func if isinstance(function, functools.partial) else function


def _as_result_of(function: Callable[..., Any], result: object) -> object:
    """The caller of a generator function loops over what it gets, so that has one item."""

    async def stream() -> AsyncIterator[object]:
        yield result

    if inspect.isasyncgenfunction(function):
        return stream()
    return (item for item in [result]) if inspect.isgeneratorfunction(function) else result


def _like(function: Callable[..., Any], call: Callable[..., Any]) -> Any:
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
    return wrapper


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
