"""A call that gave no reply: whether waiting can cure it, and for how long to wait."""

import contextlib
import email.utils
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import tenacity

MOST_WAIT_SECONDS = 1800

_RETRIES = 4
# With no word on how long, a rate limit is still outlasted: these retries span over a minute.
_RETRIES_WHEN_BUSY = 8
_RETRIES_AS_TOLD = 20
_BUSY = (429, 529)

_SPENT = re.compile(
    r"insufficient.(quota|balance|credits)|credit.balance|billing_error|available credits"
    r"|(spend(ing)?|usage).limit.(exceeded|reached)|reached your specified .{0,20}usage limit"
    r"|quotaId\W+\w*PerDay",
    re.IGNORECASE,
)
_GONE = re.compile(r"model_(not_found|decommissioned|deprecated|retired)|DeploymentNotFound")
_WAIT_IN_BODY = re.compile(
    r"(?:retryDelay\W+|(?:try again|retry) (?:in|after) )((?:\d{1,9}(?:\.\d+)? ?[hms][a-z]* ?)+)",
    re.IGNORECASE,
)
_SECONDS = {"h": 3600, "mil": 0.001, "ms": 0.001, "m": 60, "s": 1}
# What a failure inside an HTTP 200 would have been as a status.
_STATUSES = {"server_error": 500, "rate_limit_exceeded": 429, "overloaded_error": 529}


class Rejected(Exception):
    """What the server said instead of a reply. `status` is None if there is none."""

    def __init__(
        self, status: int | None, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> None:
        self.status = status
        self.body = body
        self.words = str(body)[:10_000]
        self._headers = headers or {}
        self.wait = _wait_in_headers(self._headers) or _wait_in_words(self.words)
        """The seconds that the server asked for, or zero."""

    @property
    def is_spent_quota(self) -> bool:
        if self.status == 402 or _SPENT.search(self.words):
            return True
        # An agent host may pass on only these words. Gemini's rate limit has them, with a wait.
        return self.status is None and "exceeded your current quota" in self.words and not self.wait

    @property
    def is_missing_model(self) -> bool:
        return self.status in (404, 410) or bool(_GONE.search(self.words))

    @property
    def is_passing(self) -> bool:
        """Whether the same request may succeed later."""
        if self.is_spent_quota or self._headers.get("x-should-retry") == "false":
            return False
        return self.status is None or self.status in (408, 409, 429) or self.status >= 500


def raise_if_failed(body: Any) -> None:
    """Raise for a failure that came with HTTP 200, as it does once the model has started."""
    if not isinstance(body, dict):
        return
    choices = body.get("choices")
    for holder in (body, *(choices if isinstance(choices, list) else ())):
        if isinstance(holder, dict) and (error := holder.get("error")):
            code = str(error.get("code") or error.get("type")) if isinstance(error, dict) else ""
            status = int(code) if re.fullmatch(r"[45]\d\d", code) else _STATUSES.get(code, 200)
            raise Rejected(status, error)


async def with_retries(
    call: Callable[[], Awaitable[object]], on_wait: Callable[[float], None] | None
) -> object:
    """The result of `call`, repeated while it raises a `Rejected` that waiting can cure."""
    try:
        return await call()  # Nearly every call ends here, and is spared the cost of tenacity.
    except Rejected as rejected:
        unhandled = [rejected]

    async def attempt() -> object:
        if unhandled:
            raise unhandled.pop()
        return await call()

    return await tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(lambda e: isinstance(e, Rejected) and e.is_passing),
        wait=_pause,
        stop=_is_enough,
        before_sleep=on_wait and (lambda state: on_wait(state.upcoming_sleep)),
        reraise=True,
    )(attempt)


def _pause(state: tenacity.RetryCallState) -> float:
    """A little longer at random, so that a run's trials do not all come back at once."""
    seconds = _last(state).wait or min(2.0 ** (state.attempt_number - 2), 30)
    return seconds + random.uniform(0, min(seconds / 10, 2))


def _is_enough(state: tenacity.RetryCallState) -> bool:
    last = _last(state)
    untold = _RETRIES_WHEN_BUSY if last.status in _BUSY else _RETRIES
    too_often = state.attempt_number > (_RETRIES_AS_TOLD if last.wait else untold)
    return too_often or state.idle_for + last.wait > MOST_WAIT_SECONDS


def _last(state: Any) -> Rejected:
    rejected: Rejected = state.outcome.exception()
    return rejected


def _wait_in_headers(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    with contextlib.suppress(ValueError, OverflowError):
        return max(email.utils.parsedate_to_datetime(value).timestamp() - time.time(), 0)
    return 0


def _wait_in_words(words: str) -> float:
    """From `retryDelay: 45.8s`, `try again in 1m3s`, `retry after 6 seconds` and the like."""
    found = _WAIT_IN_BODY.search(words)
    parts = re.findall(r"([\d.]+) ?(h|mil|ms|m|s)", found[1].lower() if found else "")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)
