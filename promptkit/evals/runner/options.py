"""The options that run, compare and ablate share."""

import os
from collections.abc import Collection, Mapping
from typing import TypeAlias, TypedDict

from promptkit.cases.config import PromptAs
from promptkit.compose.prompt import Prompt
from promptkit.errors import Problem, raise_errors
from promptkit.evals.harness.function_source import Function

_Path: TypeAlias = str | os.PathLike[str]


class RunOptions(TypedDict, total=False):
    """As the flags of `promptkit eval run`. For one left out or None, eval.yaml decides."""

    root: _Path | None
    model: str | None
    base_url: str | None
    harness: str | Function | None
    """A name, `FILE.py:FUNCTION`, or the function itself."""
    prompt_as: PromptAs | None
    """Where an agent host gets the prompt."""
    scheduler: str | None
    """The address of a dask scheduler, whose workers then run the trials."""
    values: Mapping[str, object] | None
    """For the prompt's variables."""
    without: Collection[str] | None
    """Optional packs to leave out of the prompt."""

    tests: _Path | None
    suite: str | None
    pattern: str | None
    tags: Collection[str] | None
    workspace: _Path | None
    rules: Collection[str] | None
    """Standing rules, besides those of eval.yaml."""

    repeat: int | None
    concurrency: int | None
    timeout_ms: int | None
    batch_size: int | None
    batch_delay: float | None
    """In seconds."""
    token_budget: int | None
    reuse: bool
    unsafe_shell: bool


def check_options(options: RunOptions) -> None:
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    counts = {
        name: options.get(name)
        for name in ("repeat", "concurrency", "timeout_ms", "batch_size", "token_budget")
    }
    problems = [
        Problem(f"{name} is {count}", "Give a whole number of at least 1.")
        for name, count in counts.items()
        if count is not None and not (isinstance(count, int) and count >= 1)
    ]
    if options.get("batch_delay") and not options.get("batch_size"):
        problems.append(Problem("a batch delay needs a batch size", "Add --batch-size."))
    raise_errors(problems)


def as_asked(prompt: Prompt, options: RunOptions) -> Prompt:
    """The prompt less the optional packs that `without` names."""
    packs = options.get("without") or ()
    return prompt.without(*[packs] if isinstance(packs, str) else packs)
