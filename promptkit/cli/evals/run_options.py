"""The flags that the commands which run trials share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from promptkit.cli.options import RootOption, SetOption, WithoutOption, parse_values
from promptkit.evals.runner.options import RunArguments

MarginOption = Annotated[
    float, typer.Option(metavar="SHARE", help="The loss in pass rate that is tolerated.")
]
DecideOption = Annotated[
    bool, typer.Option("--decide", help="Run rounds until there is a verdict on these tests.")
]
MaxTrialsOption = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="Never run more new trials than this.")
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Say what would run.")]
JunitOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")]


def _flag(name: str, metavar: str, about: str) -> Any:
    return typer.Option(name, metavar=metavar, help=about)


def _flags(
    model: Annotated[str | None, _flag("--model", "ID", "provider/model, or script/FILE.")] = None,
    base_url: Annotated[str | None, _flag("--base-url", "URL", "An OpenAI-style server.")] = None,
    harness: Annotated[
        str | None,
        _flag("--harness", "NAME", "builtin, claude-code, codex, opencode, or FILE.py:FUNCTION."),
    ] = None,
    prompt_as: Annotated[
        str | None, _flag("--prompt-as", "PLACE", "For a host: project-file, or system.")
    ] = None,
    scheduler: Annotated[str | None, _flag("--scheduler", "ADDRESS", "Run on dask.")] = None,
    values: SetOption = None,
    without: WithoutOption = None,
    tests: Annotated[Path | None, _flag("--tests", "DIR", "By default, evals/.")] = None,
    suite: Annotated[str | None, _flag("--suite", "NAME", "Only this suite.")] = None,
    pattern: Annotated[str | None, _flag("--pattern", "GLOB", "Only tests that match.")] = None,
    tags: Annotated[list[str] | None, _flag("--tag", "TAG", "Only tests with a tag.")] = None,
    workspace: Annotated[Path | None, _flag("--workspace", "DIR", "What trials start in.")] = None,
    rules: Annotated[list[str] | None, _flag("--rules", "RULES", "Rules that decide.")] = None,
    repeat: Annotated[int | None, _flag("--repeat", "N", "Trials of each test.")] = None,
    concurrency: Annotated[int | None, _flag("--concurrency", "N", "Trials at once.")] = None,
    timeout_ms: Annotated[int | None, _flag("--timeout", "MS", "Of silence in a turn.")] = None,
    batch_size: Annotated[int | None, _flag("--batch-size", "N", "Trials in a batch.")] = None,
    batch_delay: Annotated[float | None, _flag("--batch-delay", "SECONDS", "After one.")] = None,
    token_budget: Annotated[int | None, _flag("--token-budget", "N", "Stop past this.")] = None,
    reuse: Annotated[bool, typer.Option("--reuse", help="Use stored transcripts.")] = False,
    unsafe_shell: Annotated[
        bool, typer.Option("--unsafe-shell", help="Run the agent's commands with no sandbox.")
    ] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Stream events, and keep the workspaces.")
    ] = False,
    root: RootOption = None,
) -> None:
    """One parameter for each key of `RunArguments`."""


def with_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these flags. It gets them as its first argument, to pass on as keywords.

    Typer reads a command's flags from its signature, and has no groups of flags. Without this,
    each command would list them all twice: to declare them, and to pass them on.
    """
    shared = inspect.signature(_flags).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in shared}
        options["values"] = parse_values(options["values"])
        command(cast(RunArguments, options), **arguments)

    parameters = [*own, *shared.values()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
