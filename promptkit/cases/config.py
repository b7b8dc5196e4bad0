"""eval.yaml: a project's defaults for its evals."""

from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import Literal, TypeAlias, get_args

import attrs

from promptkit.cases.rules import RULE
from promptkit.cases.toolbox import TOOLBOX_KEYS, Toolbox
from promptkit.compose.layout import EVAL_CONFIG
from promptkit.errors import Problem, nearest, raise_errors
from promptkit.files.fields import Field
from promptkit.files.keys import (
    FLAG,
    POSITIVE,
    TEXT,
    TEXT_BY_NAME,
    TEXT_LIST,
    Key,
    Keys,
    choice,
    one_or_more,
)
from promptkit.files.tree import Tree, read_text

# A model's reasoning counts against both, and a reply is not streamed.
DEFAULT_MAX_TOKENS = 32_000
DEFAULT_TIMEOUT_MS = 600_000
DEFAULT_HARNESS = "builtin"
NO_MODEL = "no model"
"""The model's name in a run that needs none."""

PromptAs: TypeAlias = Literal["project-file", "system"]

_PROJECT_FILES = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md")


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
    model: str | None = None
    grader: str | None = None
    harness: str | None = None
    prompt_as: PromptAs | None = None
    rules: tuple[str, ...] = ()
    rule_files: tuple[Path, ...] = ()
    """Relative to the folder of eval.yaml."""
    variables: dict[str, str] = attrs.field(factory=dict)
    repeat: int = 1
    concurrency: int = 4
    timeout_ms: int = DEFAULT_TIMEOUT_MS
    max_steps: int = 30
    max_tokens: int = DEFAULT_MAX_TOKENS
    shell: ShellPolicy = attrs.field(factory=ShellPolicy)
    toolbox: Toolbox
    warnings: tuple[Problem, ...]

    def prompt_place(self, exports: Iterable[str]) -> PromptAs:
        """Where an agent host gets a prompt that is exported to these paths."""
        is_exported = any(PurePosixPath(path).name in _PROJECT_FILES for path in exports)
        return self.prompt_as or ("project-file" if is_exported else "system")


def project_config(tree: Tree) -> EvalConfig:
    """The project's eval.yaml. Without one, the defaults."""
    text = "" if tree.read(EVAL_CONFIG) is None else tree.text(EVAL_CONFIG)
    return read_config(text, tree.show(EVAL_CONFIG))


def read_config(text: str, file: str) -> EvalConfig:
    document = Field.parse(text, file)
    given = CONFIG_KEYS.read(document)
    raise_errors(document.problems)
    toolbox = Toolbox(**TOOLBOX_KEYS.take(given))
    return EvalConfig(source=document, toolbox=toolbox, warnings=tuple(document.problems), **given)


def rule_code(folder: Path, config: EvalConfig) -> tuple[str, ...]:
    """The text of each of `rule_files`, with its line endings made alike."""
    return tuple(read_text(folder / file).replace("\r\n", "\n") for file in config.rule_files)


def _check_other_key(key: str, field: Field, known: Collection[str]) -> None:
    """Files made for other tools have other keys. A typo could drop a rule, so that is an error."""
    if key in _BLOCKS:
        return
    meant = nearest(key, (*known, *_BLOCKS), cutoff=0.8)
    if meant and key != "models":
        field.complain("unknown key", f"Did you mean {meant!r}?")
    else:
        field.warn("promptkit does not use this key", "Remove it, unless another tool does.")


_BLOCKS = ("evidence", "generation")
"""Each is declared and read by the code that it is for."""
_SHELL_KEYS = Keys(
    {
        "network": Key(FLAG, "Let commands use the network."),
        "wrapper": Key(TEXT_LIST, "A command to run them in, instead of bubblewrap."),
        "mounts": Key(TEXT_LIST, "Further paths that they may read."),
        "env": Key(TEXT_BY_NAME.then(lambda env: tuple(env.items())), "Variables for them."),
    }
)
CONFIG_KEYS = Keys(
    {
        "model": Key(TEXT, "For prompts and tests that name none."),
        "grader": Key(TEXT, "The model for rubrics (by default, the trial's) and unsure findings."),
        "harness": Key(TEXT, "What plays the tests: a name, or your function as FILE.py:FUNCTION."),
        "prompt_as": Key(choice(get_args(PromptAs)), "Where an agent host gets the prompt."),
        "rules": Key(one_or_more(RULE), "Rules that decide every test."),
        "rule_files": Key(one_or_more(TEXT.then(Path)), "Python files with rules of your own."),
        "variables": Key(TEXT_BY_NAME, "Values for the prompts' variables."),
        "repeat": Key(POSITIVE, "Trials of each test."),
        "concurrency": Key(POSITIVE, "Trials at once."),
        "timeout": Key(POSITIVE, "For each turn, in milliseconds.", "timeout_ms"),
        "max_steps": Key(POSITIVE, "Model calls in one turn."),
        "max_tokens": Key(POSITIVE, "Of one reply."),
        "shell": Key(
            _SHELL_KEYS.shape.then(lambda given: ShellPolicy(**given)),
            "How the agent's shell commands are confined.",
        ),
        **TOOLBOX_KEYS,
    },
    _check_other_key,
)
