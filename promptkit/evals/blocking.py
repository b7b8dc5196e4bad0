"""Crossing between async code and code that blocks."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def run_to_end(work: Coroutine[Any, Any, _Result]) -> _Result:
    """As `asyncio.run`, but also where a loop is running already, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)


async def in_thread(work: Callable[[], _Result]) -> _Result:
    """As `asyncio.to_thread`, but work that never ends keeps neither the loop nor Python alive."""
    return await asyncio.wrap_future(start_thread(work))


def start_thread(work: Callable[[], _Result]) -> Future[_Result]:
    """Do the work in a daemon thread of its own."""
    result = Future[_Result]()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:  # noqa: BLE001 - it is raised in the caller
            result.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return result
