"""Counting tokens: exactly, with a named tokenizer, or as an estimate that says that it is one."""

import functools
import json
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from promptkit.errors import Problem, PromptkitError, missing_extra, nearest

# Bytes rather than characters: for Chinese, characters / 4 is a third of the true count.
_BYTES_PER_TOKEN = 4


class Counter(NamedTuple):
    """A way to count tokens. Its `name` is None for the estimate."""

    name: str | None
    count: Callable[[str], int]


def token_counter(tokenizer: str | os.PathLike[str] | None) -> Counter:
    """For a tokenizer.json, a tiktoken encoding or a Hugging Face model, tried in that order."""
    if tokenizer is None:
        return Counter(None, lambda text: -(-len(text.encode()) // _BYTES_PER_TOKEN))
    name = os.fspath(tokenizer)
    try:
        import tiktoken
        import tokenizers
    except ImportError:
        raise missing_extra("tokens", "an exact token count") from None

    is_file = name.lower().endswith(".json") or os.path.isfile(name)
    encodings = tiktoken.list_encoding_names()
    try:
        if name in encodings and not is_file:
            encoding = tiktoken.get_encoding(name)
            return Counter(name, functools.cache(lambda text: len(encoding.encode_ordinary(text))))
        load = tokenizers.Tokenizer.from_file if is_file else tokenizers.Tokenizer.from_pretrained
        compiled = load(name).compile()
    except Exception as error:  # noqa: BLE001 - downloads and parsers share no base class
        remedy = "Give a tiktoken encoding, a Hugging Face model or the path of a tokenizer.json."
        if name in encodings:
            remedy = "tiktoken downloads an encoding on first use; offline, set TIKTOKEN_CACHE_DIR."
        elif meant := nearest(name, encodings, cutoff=0.7):
            remedy = f"Did you mean {meant!r}?"
        reason = str(error).strip().partition("\n")[0][:200]
        raise PromptkitError(
            Problem(f"cannot load the tokenizer {name}: {reason}", remedy)
        ) from None

    @functools.cache
    def count(text: str) -> int:
        # A tokenizer.json may ask to cut or pad every text to a fixed length.
        encoded = compiled.encode(text, add_special_tokens=False, padding=None, truncation=None)
        return len(encoded.ids)

    return Counter(name, count)


def describe_counts(tokenizer: str | None) -> str:
    if tokenizer is None:
        return f"Tokens are estimates (bytes / {_BYTES_PER_TOKEN}); --tokenizer gives exact counts."
    return f"Tokens are counted by {tokenizer}."


def as_counted(tool: dict[str, Any]) -> str:
    """A tool's definition as compact JSON, which stands in for each provider's own wording."""
    compact = json.dumps(tool, ensure_ascii=False, separators=(",", ":"))
    return compact.encode(errors="replace").decode()
