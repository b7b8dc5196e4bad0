"""eval.yaml: a project's defaults for its evals."""

from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import Literal, TypeAlias, get_args

import attrs

from promptkit.cases.toolbox import TOOLBOX_KEYS, Toolbox, read_toolbox
from promptkit.compose.layout import EVAL_CONFIG
from promptkit.errors import Problem, nearest, raise_errors
from promptkit.files.fields import Field
from promptkit.files.tree import Tree, read_text

# A model's reasoning counts against both, and a reply is not streamed.
DEFAULT_MAX_TOKENS = 32_000
DEFAULT_TIMEOUT_MS = 600_000
DEFAULT_HARNESS = "builtin"
NO_MODEL = "no model"
"""The model's name in a run that needs none."""

PromptAs: TypeAlias = Literal["project-file", "system"]

_PROJECT_FILES = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md")
_KEYS = (
    *("model", "grader", "harness", "rules", "rule_files", "variables", "repeat", "concurrency"),
    *("timeout", "max_steps", "max_tokens", "shell", "evidence", "generation", "prompt_as"),
    *TOOLBOX_KEYS,
)


@attrs.frozen(kw_only=True)
class ShellPolicy:
    """How the agent's shell commands are confined."""

    network: bool = False
    wrapper: tuple[str, ...] = ()
    """A command to run them in, instead of bubblewrap."""
    mounts: tuple[str, ...] = ()
    """Further paths that they may read."""
    env: tuple[tuple[str, str], ...] = ()
    unsafe: bool = False
    """No confinement. Only the caller can ask for this; a file in the repository cannot."""


@attrs.frozen(kw_only=True)
class EvalConfig:
    """The settings of eval.yaml, with their defaults."""

    source: Field = attrs.field(eq=False)
    """The whole document, for the blocks that have readers of their own."""
    model: str | None
    grader: str | None
    harness: str | None
    prompt_as: PromptAs | None
    rules: tuple[str, ...]
    rule_files: tuple[Path, ...]
    """Relative to the folder of eval.yaml."""
    variables: dict[str, str]
    repeat: int
    concurrency: int
    timeout_ms: int
    max_steps: int
    max_tokens: int
    shell: ShellPolicy
    toolbox: Toolbox
    warnings: tuple[Problem, ...]

    def prompt_place(self, host: str, exports: Iterable[str]) -> PromptAs:
        """Where an agent host gets a prompt that is exported to these paths."""
        is_exported = any(PurePosixPath(path).name in _PROJECT_FILES for path in exports)
        # OpenCode's default has always been the agent's own prompt.
        return self.prompt_as or (
            "project-file" if is_exported and host != "opencode" else "system"
        )


def project_config(tree: Tree) -> EvalConfig:
    """The project's eval.yaml. Without one, the defaults."""
    text = "" if tree.read(EVAL_CONFIG) is None else tree.text(EVAL_CONFIG)
    return read_config(text, tree.show(EVAL_CONFIG))


def read_config(text: str, file: str) -> EvalConfig:
    document = Field.parse(text, file)
    _check_keys(document, _KEYS)
    shell = document["shell"]
    shell.entries(("network", "wrapper", "mounts", "env"))
    config = EvalConfig(
        source=document,
        model=document["model"].text() or None,
        grader=document["grader"].text() or None,
        harness=document["harness"].text() or None,
        prompt_as=document["prompt_as"].choice(get_args(PromptAs)),
        rules=_one_or_more(document["rules"]),
        rule_files=tuple(map(Path, _one_or_more(document["rule_files"]))),
        variables=_texts_by_key(document["variables"]),
        repeat=document["repeat"].integer(least=1) or 1,
        concurrency=document["concurrency"].integer(least=1) or 4,
        timeout_ms=document["timeout"].integer(least=1) or DEFAULT_TIMEOUT_MS,
        max_steps=document["max_steps"].integer(least=1) or 30,
        max_tokens=document["max_tokens"].integer(least=1) or DEFAULT_MAX_TOKENS,
        shell=ShellPolicy(
            network=bool(shell["network"].flag()),
            wrapper=shell["wrapper"].texts(),
            mounts=shell["mounts"].texts(),
            env=tuple(_texts_by_key(shell["env"]).items()),
        ),
        toolbox=read_toolbox(document),
        warnings=tuple(document.problems),
    )
    raise_errors(document.problems)
    return config


def rule_code(folder: Path, config: EvalConfig) -> tuple[str, ...]:
    """The text of each of `rule_files`, with its line endings made alike."""
    return tuple(read_text(folder / file).replace("\r\n", "\n") for file in config.rule_files)


def _check_keys(document: Field, known: Collection[str]) -> None:
    """Files made for other tools have other keys. A typo could drop a rule, so that is an error."""
    for key, field in document.entries().items():
        if key in known:
            continue
        meant = nearest(key, known, cutoff=0.8)
        if meant and key != "models":
            field.complain("unknown key", f"Did you mean {meant!r}?")
        else:
            field.warn("promptkit does not use this key", "Remove it, unless another tool does.")


def _one_or_more(field: Field) -> tuple[str, ...]:
    return field.texts() if field.is_list else tuple(filter(None, [field.text()]))


def _texts_by_key(field: Field) -> dict[str, str]:
    return {key: value.text() or "" for key, value in field.entries().items()}
