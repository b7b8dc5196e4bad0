"""A call that gave no reply: whether waiting can cure it, and for how long to wait."""

import contextlib
import email.utils
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, TypeAlias

import tenacity

MOST_WAIT_SECONDS = 1800

_RETRIES = 4
# With no word on how long, a rate limit is still outlasted: these retries span over a minute.
_RETRIES_WHEN_BUSY = 8
_RETRIES_AS_TOLD = 20

Meaning: TypeAlias = Literal["busy", "failing", "spent", "gone", "too large", "refused"]
"""`busy` and `failing` pass by themselves. `spent` and `gone` hold for every later request, and
`too large` and `refused` for this one."""
FOR_GOOD = {"spent": "has no quota or credit left", "gone": "is retired or unknown"}

# What a failure means, by patterns for its status and its words. The first row that fits counts.
# Only providers' own failures are read for such common words as "overloaded": a 400 may quote us.
_MEANINGS: tuple[tuple[Meaning, str, str], ...] = (
    # OpenRouter sets credit aside for each request that is under way.
    ("too large", "402", r"weight_exceeds_budget"),
    ("busy", "402|None", r"in_flight_budget_exhausted|current in-flight requests|retry-after"),
    ("spent", "402", ""),
    (
        "spent",
        ".*",
        r"insufficient.(quota|balance|credits)|credit.balance|available credits"
        r"|billing_(error|hard_limit|not_active)|budget_exceeded|quotaId\W+\w*PerDay"
        r"|(spend(ing)?|usage|key).limit.(exceeded|reached)|reached your .{0,30}usage limit",
    ),
    # Gemini gives a model that is not in the plan a quota of none.
    ("spent", "429", r"quota exceeded.*limit: 0\b"),
    ("gone", "404|410", ""),
    ("gone", ".*", r"model_(not_found|decommissioned|deprecated|retired)|DeploymentNotFound"),
    # The request alone is over the limit for a minute, which counts the reply's cap too.
    ("too large", "413|429", r"request too large"),
    ("busy", "429|498|503|529", ""),
    ("busy", "200|5..", r"overloaded|high demand|capacity|slow.down|rate.limit|resource.exhausted"),
    ("refused", "501|505", ""),
    ("failing", "None|408|409|5..", ""),
)
# These limits last for hours, unless the provider names an earlier end.
_LONG_LIMIT = re.compile(r"(?i)^(?!.*per.min).*(per.(day|week|month)|daily|weekly|monthly)")
_WAIT_IN_BODY = re.compile(
    r"(?:retryDelay\W+|(?:try again|retry) (?:in|after) |please wait )"
    r"((?:\d{1,9}(?:\.\d+)? ?[hms][a-z]* ?)+)",
    re.IGNORECASE,
)
_RESET = re.compile(r"(?i)x-ratelimit-reset\W+(\d{10})(?:\d{3})?\b")
_SECONDS = {"h": 3600, "mil": 0.001, "ms": 0.001, "m": 60, "s": 1}
# What a failure inside an HTTP 200 would have been as a status.
_STATUSES = {
    "server_error": 500,
    "api_error": 500,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}


class Rejected(Exception):
    """What the server said instead of a reply. `status` is None if there is none."""

    def __init__(
        self, status: int | None, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> None:
        self.status = status
        self.body = body
        self.words = str(body)[:10_000]
        headers = headers or {}
        self.wait = _wait_in_headers(headers) or _wait_in_words(self.words)
        """The seconds that the server asked for, or zero."""
        if status == 429 and not self.wait:
            self.wait = _wait_for_reset(f"{dict(headers)} {self.words}")
        self.meaning = self._meaning(headers)

    def _meaning(self, headers: Mapping[str, str]) -> Meaning:
        said = " ".join((self.words, *headers))
        fitting = (
            meaning
            for meaning, statuses, words in _MEANINGS
            if re.fullmatch(statuses, str(self.status)) and re.search(words, said, re.I)
        )
        meaning: Meaning = next(fitting, "refused")
        if meaning not in ("busy", "failing"):
            return meaning
        if not self.wait and self.status in (429, None) and _LONG_LIMIT.search(self.words):
            return "spent"
        # An agent host may pass on only these words. Gemini's rate limit has them, with a wait.
        if not self.wait and self.status is None and "exceeded your current quota" in self.words:
            return "spent"
        return "refused" if headers.get("x-should-retry") == "false" else meaning

    @property
    def is_passing(self) -> bool:
        """Whether the same request may succeed later."""
        return self.meaning in ("busy", "failing")

    @property
    def is_outage(self) -> bool:
        """Whether the server is at fault, even if it asks that the request not be repeated."""
        return self.is_passing or (self.status or 0) >= 500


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
    return await tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(lambda e: isinstance(e, Rejected) and e.is_passing),
        wait=_pause,
        stop=_is_enough,
        before_sleep=on_wait and (lambda state: on_wait(state.upcoming_sleep)),
        reraise=True,
    )(call)


def _pause(state: tenacity.RetryCallState) -> float:
    """A little longer at random, so that a run's trials do not all come back at once."""
    seconds = _last(state).wait or min(2.0 ** (state.attempt_number - 2), 30)
    return seconds + random.uniform(0, min(seconds / 10, 2))


def _is_enough(state: tenacity.RetryCallState) -> bool:
    last = _last(state)
    untold = _RETRIES_WHEN_BUSY if last.meaning == "busy" else _RETRIES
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


def _wait_for_reset(words: str) -> float:
    """OpenRouter gives the time at which a limit ends, in a header or in the error."""
    found = _RESET.search(words)
    if not found or re.search(r"(?i)x-ratelimit-remaining\W+[1-9]", words):
        return 0
    return max(int(found[1]) - time.time(), 0)


def _wait_in_words(words: str) -> float:
    """From `retryDelay: 45.8s`, `try again in 1m3s`, `retry after 6 seconds` and the like."""
    found = _WAIT_IN_BODY.search(words)
    parts = re.findall(r"([\d.]+) ?(h|mil|ms|m|s)", found[1].lower() if found else "")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)
