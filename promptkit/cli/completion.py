"""The names that a shell offers for an argument. A project that cannot be read offers none."""

from collections.abc import Callable, Iterable

import typer

from promptkit.compose.assembly import Assembler, open_project
from promptkit.compose.prompt import DEFAULT_VARIANT, prompt_name
from promptkit.errors import PromptkitError
from promptkit.pins.installed import read_packs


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
        for profile in project.profile_names
        for variant in (DEFAULT_VARIANT, *project.variant_paths(profile))
    )


profile_names = _completer(lambda project: project.profile_names)
prompt_names = _completer(_prompts)
pack_names = _completer(lambda project: (pack.name for pack in read_packs(project.tree)))
