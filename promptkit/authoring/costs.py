"""What a prompt's bytes and tokens are spent on."""

import os
from pathlib import Path
from typing import Literal

import attrs

from promptkit.authoring.tokens import as_counted, token_counter
from promptkit.compose.assembly import open_project
from promptkit.compose.prompt import Prompt
from promptkit.compose.tools import read_tools, tool_name
from promptkit.files.tree import read_text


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
            *(("tool", tool_name(tool), as_counted(tool)) for tool in sent),
        ]
        counts = [counter.count(text) for _, _, text in texts]
        total = sum(counts) or 1
        return PromptStats(
            name=prompt.name,
            size=prompt.size,
            tokens=counter.count(prompt.text),
            tool_tokens=sum(counts[len(prompt.parts) :]),
            shares=tuple(
                Share(name=label, kind=kind, size=len(text.encode()), tokens=n, share=n / total)
                for (kind, label, text), n in zip(texts, counts, strict=True)
            ),
        )

    return Stats(prompts=tuple(map(measure, prompts)), tokenizer=counter.name)
