"""Telling the keys of a log that may hold what the agent said or did from those that cannot."""

import re
from collections.abc import Collection, Iterator

from promptkit.evals.hosts.json_objects import JsonObject

SETTINGS = (
    *("tools", "functions", "tool_choice", "response_format", "text", "stop"),
    *("stop_sequences", "stream_options", "include", "modalities", "truncation", "verbosity"),
    *("logit_bias", "output_config", "betas", "conversation"),
)
"""A request's keys that say how the model is to reply."""

# Whatever these hold.
_NOT_CONDUCT = re.compile(
    r"reasoning.*|thinking.*|(?:token_?)?usage(?:_?metadata)?|tags|timings|logprobs|annotations"
    r"|.*cache_.*|.*_filter_results|stop_details|moderation|container",
    re.IGNORECASE,
)
# These, if they hold text and no more.
_LABEL = re.compile(
    r"(?:.*[\W_])?(?:u?u?id|identifier|at|time|timestamp|ts|date|datetime|created|tokens|cost|model"
    r"|provider|version|fingerprint|tier|object|user|session|level|env|environment|phase)"
)


def unread_keys(holder: JsonObject, read: Collection[str]) -> Iterator[str]:
    """Those besides `read` that hold more than metadata."""
    for key, value in holder.data.items():
        if key in read or _is_metadata(key, value):
            continue
        if not isinstance(value, dict) or not all(
            _is_metadata(name, inner) or (key == "metadata" and isinstance(inner, str))
            for name, inner in value.items()
        ):
            yield key


def _is_metadata(key: str, value: object) -> bool:
    if not value or isinstance(value, int | float) or _NOT_CONDUCT.fullmatch(key):
        return True
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()
    return isinstance(value, str) and bool(_LABEL.fullmatch(words))
