"""What a prompt's bytes and tokens are spent on, counted by a tokenizer or as an estimate."""

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import attrs

from promptkit.compose.assembly import open_project
from promptkit.compose.prompt import Prompt
from promptkit.compose.tools import read_tools, tool_name
from promptkit.errors import Problem, PromptkitError, missing_extra, nearest
from promptkit.files.tree import read_text

# Bytes rather than characters: for Chinese, characters / 4 is a third of the true count.
_BYTES_PER_TOKEN = 4


@attrs.frozen(kw_only=True)
class Share:
    """A part of the prompt, or a tool's schema, counted on its own."""

    name: str
    kind: Literal["part", "tool"]
    size: int
    tokens: int
    share: float
    """Of the tokens in the request: the prompt and any tools. A prompt's shares add up to 1."""


@attrs.frozen(kw_only=True)
class PromptStats:
    """One prompt's cost."""

    name: str
    size: int
    tokens: int
    """Of the whole text. A token can span two parts, so their counts may not add up to this."""
    tool_tokens: int
    shares: tuple[Share, ...]


@attrs.frozen(kw_only=True)
class Stats:
    """The result of `stats`."""

    prompts: tuple[PromptStats, ...]
    tokenizer: str | None
    """None where the counts are estimates."""


def stats(
    name: str | None = None,
    *,
    tokenizer: str | os.PathLike[str] | None = None,
    tools: str | os.PathLike[str] | None = None,
    root: str | os.PathLike[str] | None = None,
) -> Stats:
    """The cost of each part of the named prompt, or of every prompt.

    `tools` is a JSON file of the tool schemas to count in place of its pinned ones.
    """
    project = open_project(root, budgets=False)
    prompts = [project.find(name)] if name else list(project.prompts().values())
    given = read_tools(read_text(Path(tools)), os.fspath(tools)) if tools else None
    counter = token_counter(tokenizer)

    def measure(prompt: Prompt) -> PromptStats:
        sent = prompt.tools if given is None else given
        texts: list[tuple[Literal["part", "tool"], str, str]] = [
            *(("part", part.name, part.text) for part in prompt.parts),
            *(("part", file.path, file.data.decode()) for file in prompt._included),
            *(("tool", tool_name(tool), as_counted(tool)) for tool in sent),
        ]
        counts = [counter.count(text) for _, _, text in texts]
        total = sum(counts) or 1
        return PromptStats(
            name=prompt.name,
            size=sum(len(text.encode()) for text in source_texts(prompt)),
            tokens=sum(map(counter.count, source_texts(prompt))),
            tool_tokens=sum(counts[len(texts) - len(sent) :]),
            shares=tuple(
                Share(name=label, kind=kind, size=len(text.encode()), tokens=n, share=n / total)
                for (kind, label, text), n in zip(texts, counts, strict=True)
            ),
        )

    return Stats(prompts=tuple(map(measure, prompts)), tokenizer=counter.name)


def source_texts(prompt: Prompt) -> list[str]:
    """Its text, and once each, the files that it includes. No template is rendered for a count."""
    return [prompt.text, *(file.data.decode() for file in prompt._included)]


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
        problem = Problem(f"cannot load the tokenizer {name}: {reason}", remedy)
        raise PromptkitError(problem) from None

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
