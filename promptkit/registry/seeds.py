"""The `generation:` block of eval.yaml, with every seed's prompt resolved."""

import math
import os
from pathlib import Path

import attrs

from promptkit.errors import Problem, PromptkitError, raise_errors, suggest
from promptkit.files.fields import (
    ANY,
    POSITIVE,
    TEXT,
    WORD,
    Field,
    Key,
    Keys,
    choice,
    list_of,
)
from promptkit.files.text import BOM, sha256
from promptkit.files.tree import read_text
from promptkit.registry.builtin import BuiltinPromptRegistry

MAX_COUNT = 1_000

_SOURCES = ("builtin", "prompt_file", "prompt")
_OTHER_STRATEGIES = ("skill", "from-traces")
_SEED_EXAMPLE = "`seeds: [{category: navigation, count: 5, builtin: docs/navigation}]`"
_SEED_KEYS = Keys(
    {
        "category": Key(WORD, "Groups the results.", required="navigation"),
        "count": Key(POSITIVE, "How many cases to write.", required="5"),
        "description": Key(WORD, "Added to the request."),
        "builtin": Key(TEXT, "A prompt from `promptkit builtins list`."),
        "prompt_file": Key(TEXT, "Or a file of your own, relative to eval.yaml."),
        "prompt": Key(TEXT, "Or the text itself."),
    }
)
_BLOCK_KEYS = Keys(
    {
        "strategy": Key(choice(["synthetic"]).unread, "Generate cases from `seeds`."),
        "context": Key(ANY, "Text or a mapping, sent with every request."),
        "seeds": Key(list_of(_SEED_KEYS.shape).unread, "What to generate."),
    }
)
GENERATION_KEY = Key(_BLOCK_KEYS.shape, "For `eval generate`.")


@attrs.frozen(kw_only=True)
class Seed:
    """An order for `count` cases of one category, from one prompt."""

    category: str
    count: int
    description: str
    source: str
    """The builtin's reference, the prompt file from eval.yaml, or `inline`."""
    is_builtin: bool
    file: Path | None
    text: str

    @property
    def sha256(self) -> str:
        return sha256(self.text)


@attrs.frozen(kw_only=True)
class GenerationBlock:
    """What to generate, and what the model should know of the repository."""

    context: Field = attrs.field(eq=False)
    seeds: tuple[Seed, ...]
    warnings: tuple[Problem, ...]


def read_generation(
    document: Field, folder: Path, registry: BuiltinPromptRegistry
) -> GenerationBlock:
    """The block of a freshly parsed eval.yaml that lies in `folder`. Raises with all its errors.

    The other top-level keys may be another tool's, so nothing about them is an error.
    """
    block = document["generation"]
    if not block:
        remedy = f"Add `generation:`, with `strategy: synthetic` and {_SEED_EXAMPLE}."
        problem = Problem("has no `generation` block", remedy, file=document.file)
        raise PromptkitError(*document.problems, problem)
    document.problems[:] = _lenient_outside(block, document)
    _BLOCK_KEYS.read(block)
    seeds = []
    if block.is_mapping and _is_synthetic(block["strategy"]):
        entries = block["seeds"].items()
        if not entries and (block["seeds"].is_list or not block["seeds"]):
            block["seeds"].complain("lists no seeds", f"Write {_SEED_EXAMPLE}.")
        seeds = [_read_seed(entry, folder, registry) for entry in entries]
    problems = sorted(document.problems, key=lambda problem: problem.line or 0)
    raise_errors(problems)
    return GenerationBlock(
        context=block["context"], seeds=tuple(filter(None, seeds)), warnings=tuple(problems)
    )


def _lenient_outside(block: Field, document: Field) -> list[Problem]:
    later = (field.line for field in document.entries().values() if field.line > block.line)
    end = min(later, default=math.inf)
    return [
        problem
        if block.line <= (problem.line or 0) < end
        else attrs.evolve(problem, severity="warning")
        for problem in document.problems
    ]


def _is_synthetic(field: Field) -> bool:
    strategy = field.word() or ""
    remedy = "Write `strategy: synthetic`, which generates cases from `seeds`."
    if strategy.casefold() in _OTHER_STRATEGIES:
        field.complain(f"the strategy {strategy!r} is not supported", remedy)
        return False
    if not field:
        field.complain("is missing, and its default, 'skill', is not supported", remedy)
    elif strategy.casefold() != "synthetic":
        field.complain(f"unknown strategy {strategy!r}", suggest(strategy, ["synthetic"]))
    return True


def _read_seed(entry: Field, folder: Path, registry: BuiltinPromptRegistry) -> Seed | None:
    given = _SEED_KEYS.read(entry)
    if not entry.is_mapping:
        return None
    count = given.get("count", 0)
    if count > MAX_COUNT:
        entry["count"].complain(f"is over the limit of {MAX_COUNT:,}", "Ask for fewer cases.")
    kinds = [key for key in _SOURCES if given.get(key, "").strip()]
    if len(kinds) != 1:
        message = f"has {len(kinds)} sources, {' and '.join(kinds)}" if kinds else "has no source"
        entry.complain(message, "Give exactly one of `builtin`, `prompt_file` and `prompt`.")
        return None
    kind = kinds[0]
    try:
        source, text = _resolve(kind, given[kind], folder, registry)
    except PromptkitError as error:
        for problem in error.problems:
            entry[kind].complain(problem.headline, problem.remedy)
        return None
    return Seed(
        category=given.get("category", ""),
        count=count,
        description=given.get("description", ""),
        source=source,
        is_builtin=kind == "builtin",
        file=folder / source if kind == "prompt_file" else None,
        text=text,
    )


def _resolve(
    kind: str, written: str, folder: Path, registry: BuiltinPromptRegistry
) -> tuple[str, str]:
    """A prompt's name and text."""
    if kind == "builtin":
        prompt = registry.get(written.strip())
        return prompt.reference, prompt.text
    if kind == "prompt_file":
        name = written.strip().replace("\\", "/")
        return name, _read_prompt_file(folder / name)
    return "inline", written


def _read_prompt_file(path: Path) -> str:
    if not os.path.exists(path):
        remedy = "Write its path from the folder that this file is in."
        raise PromptkitError(Problem("no such file", remedy, file=str(path)))
    text = read_text(path)
    if not text.removeprefix(BOM).strip():
        remedy = "Say in it what kind of case the model should write."
        raise PromptkitError(Problem("is empty", remedy, file=str(path)))
    return text
