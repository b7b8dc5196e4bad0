"""`promptkit init`, `list`, `schema` and `builtins`."""

from pathlib import Path
from typing import Annotated

import typer

from promptkit.authoring.editing import scaffold
from promptkit.authoring.review.overview import Entry, overview
from promptkit.authoring.schemas import SCHEMAS, Kind
from promptkit.cli import output
from promptkit.cli.options import JsonOption, RootOption, new_app, new_group
from promptkit.compose.layout import named_root
from promptkit.compose.prompt import DEFAULT_VARIANT
from promptkit.errors import listing, plural
from promptkit.files.tree import show_path
from promptkit.registry.builtin import BuiltinPrompt, BuiltinPromptRegistry

app = new_app()


@app.command()
def init(
    folder: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="By default, the current folder.")
    ] = None,
    bare: Annotated[bool, typer.Option("--bare", help="Write the layout, no example.")] = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Start a project from the example. Overwrites nothing."""
    target = named_root(folder or root) or Path.cwd()
    result = scaffold.init(target, bare=bare)
    if json:
        output.show_json(result)
        return
    for path in result.written:
        output.show(show_path(target / path))
    output.say(f"Wrote {plural(len(result.written), 'file')}.")
    if result.kept:
        output.say(f"Left as they were: {listing(result.kept)}.")
    where = None if target == Path.cwd() else Path(show_path(target))
    if result.example:
        output.say("Next: `promptkit list`, then `promptkit assemble data-qa`.", where)
    elif bare:
        output.say("Next: write fragments and a profile, then run `promptkit pin update`.", where)
    else:
        output.say("This project has profiles of its own, so the example was left out.")


@app.command("list")
def list_prompts(root: RootOption = None, json: JsonOption = False) -> None:
    """List the prompts, with their sizes and pins."""
    entries = overview(root=root)
    if json:
        output.show_json({"prompts": entries})
    elif entries:
        output.show_table(
            ("PROMPT", ">BYTES", "SHA256", "PIN", "DESCRIPTION"),
            ((e.name, e.size, e.sha256[:12], e.pin, _describe(e)) for e in entries),
        )
        if count := sum(entry.pin != "pinned" for entry in entries):
            message = f"Not pinned as they stand: {count:,} of {plural(len(entries), 'prompt')}."
            output.say(f"{message} See why with `promptkit pin verify`.", root)
    else:
        output.say(output.NO_PROFILES)


def _describe(entry: Entry) -> str:
    if entry.variant != DEFAULT_VARIANT:
        return f"For {entry.model_family} models" + (f" ({entry.status})" if entry.status else "")
    mark = "(default)" if entry.default else f"(opt-in: {entry.opt_in})" if entry.opt_in else ""
    return f"{entry.description} {mark}".strip()


@app.command()
def schema(
    kind: Annotated[Kind, typer.Argument(help="`config` is eval.yaml.")], root: RootOption = None
) -> None:
    """Print the JSON Schema of a kind of file, for an editor."""
    output.show_json(SCHEMAS[kind])


builtins = new_group(app, "builtins", "See the prompts from which tests can be generated.")


@builtins.command("list")
def list_builtins(root: RootOption = None, json: JsonOption = False) -> None:
    """List the builtin prompts, each with its purpose."""
    prompts = BuiltinPromptRegistry.discover()
    if json:
        output.show_json({"builtins": [_summary(prompt) for prompt in prompts]})
    else:
        output.show_table(("BUILTIN", "PURPOSE"), ((p.reference, p.purpose) for p in prompts))


@builtins.command()
def show(
    reference: Annotated[
        str, typer.Argument(metavar="REF", help="Such as docs/navigation, or just navigation.")
    ],
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Print a builtin prompt, exactly as a model gets it."""
    prompt = BuiltinPromptRegistry.discover().get(reference)
    if json:
        output.show_json(_summary(prompt) | {"text": prompt.text})
    else:
        typer.echo(prompt.text.encode(), nl=False)


def _summary(prompt: BuiltinPrompt) -> dict[str, str]:
    return {"reference": prompt.reference, "purpose": prompt.purpose, "sha256": prompt.sha256}
