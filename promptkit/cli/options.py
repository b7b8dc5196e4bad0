"""Options that several commands share, and the names that a shell offers for an argument."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import typer

import promptkit
from promptkit.cli import output
from promptkit.compose.assembly import Assembler, open_project
from promptkit.compose.prompt import DEFAULT_VARIANT, prompt_name
from promptkit.errors import Problem, PromptkitError
from promptkit.pins.installed import read_packs


def new_app(*, completion: bool = False) -> typer.Typer:
    return typer.Typer(
        no_args_is_help=True,
        add_completion=completion,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def new_group(parent: typer.Typer, name: str, summary: str) -> typer.Typer:
    """A group of commands under `parent`, which takes `--root` before its subcommand too."""
    group = new_app()

    @group.callback(help=summary)
    def options(root: RootOption = None) -> None:
        pass

    parent.add_typer(group, name=name)
    return group


def _inherit_root(context: typer.Context, root: Path | None) -> Path | None:
    invocation: output.Invocation = context.obj
    invocation.root = root or invocation.root
    return invocation.root


def _note_json(context: typer.Context, wanted: bool) -> bool:
    context.obj.json = wanted
    return wanted


RootOption = Annotated[
    Path | None,
    typer.Option(
        "--root",
        metavar="DIR",
        callback=_inherit_root,
        help="The project's folder. By default $PROMPTKIT_ROOT, or the nearest project.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", callback=_note_json, help="Print JSON.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Write nothing.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A value for a declared variable."),
]
WithoutOption = Annotated[
    list[str] | None,
    typer.Option("--without", metavar="PACK", help="Leave out an optional pack. Repeatable."),
]
TokenizerOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="A tiktoken encoding, Hugging Face model or tokenizer.json. Else an estimate.",
    ),
]


def parse_values(assignments: list[str] | None) -> dict[str, str]:
    """The values of `--set`."""
    values = {}
    for assignment in assignments or ():
        name, equals, values[name] = assignment.partition("=")
        if not equals:
            raise PromptkitError(Problem(f"--set {assignment} has no value", "Write NAME=VALUE."))
    return values


def _print_version(wanted: bool) -> None:
    if wanted:
        output.show(f"promptkit {promptkit.__version__}")
        raise typer.Exit


def top_level(
    root: RootOption = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Compose system prompts from fragments, pin their bytes, and see what a change touched."""


def _completer(names: Callable[[Assembler], Iterable[str]]) -> Callable[..., list[str]]:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        try:
            found = names(open_project(ctx.obj.root))
            # Typer hands a name to the shell unquoted, and a file's name is not to be trusted.
            return [name for name in found if name.startswith(incomplete) and _is_one_word(name)]
        except PromptkitError:
            return []

    return complete


def _is_one_word(name: str) -> bool:
    return all(character.isalnum() or character in "@._-/+" for character in name)


def _prompts(project: Assembler) -> Iterable[str]:
    return (
        prompt_name(profile, variant)
        for profile in project.names
        for variant in (DEFAULT_VARIANT, *project.variant_paths(profile))
    )


profile_names = _completer(lambda project: project.names)
prompt_names = _completer(_prompts)
pack_names = _completer(lambda project: (pack.name for pack in read_packs(project.tree)))
