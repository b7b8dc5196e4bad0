"""`promptkit adopt` and `promptkit absorb`, which bring in existing text."""

import textwrap
from collections.abc import Sequence
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from promptkit import authoring
from promptkit.authoring.absorption.absorb import Absorption
from promptkit.authoring.adoption.paragraphs import NearCopy
from promptkit.authoring.adoption.proposal import AdoptedPrompt, Adoption
from promptkit.cli import hook, output
from promptkit.cli.options import DryRunOption, JsonOption, RootOption, new_app
from promptkit.compose.assembly import open_project
from promptkit.errors import listing, plural
from promptkit.files.tree import DiskTree
from promptkit.pins.verify import how_to_approve

app = new_app()

_MOST_ROWS = 10
_MOST_NEAR_COPIES = 5
_MOST_WORDINGS = 4
_MOST_PROBLEMS = 20


@app.command()
def adopt(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH",
            help=(
                "Files or folders. With --name: a file, FILE.py:CONSTANT, or FILE:KEY in YAML, "
                "TOML or JSON; then any variants."
            ),
        ),
    ],
    name: Annotated[
        str | None, typer.Option("--name", metavar="PROFILE", help="Make one profile of this name.")
    ] = None,
    each: Annotated[bool, typer.Option("--each", help="The same as --share.")] = False,
    share: Annotated[
        bool, typer.Option("--share", help="Build the files from fragments that they share.")
    ] = False,
    at: Annotated[
        list[int] | None,
        typer.Option("--at", metavar="LINE", help="Start a fragment here, not at headings."),
    ] = None,
    format_string: Annotated[
        bool, typer.Option("--format-string", help="Make variables of str.format's {fields}.")
    ] = False,
    jinja: Annotated[bool, typer.Option("--jinja", help="They are Jinja templates.")] = False,
    jinja_options: Annotated[
        list[str] | None,
        typer.Option(
            "--jinja-option",
            metavar="NAME",
            help="trim_blocks, lstrip_blocks, keep_trailing_newline, strip_source, strict=false "
            "or root=PATH. May be repeated.",
        ),
    ] = None,
    dry_run: DryRunOption = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Pin existing prompts and skills where they are, or make fragments of them."""
    given = (option.partition("=") for option in jinja_options or ())
    options: dict[str, bool | str] = {key: value if sign else True for key, sign, value in given}
    result = authoring.adopt(
        *files,
        name=name,
        each=each,
        share=share,
        at=at or (),
        format_string=format_string,
        jinja=options or jinja,
        root=root,
        dry_run=dry_run,
    )
    if json:
        output.show_json(result)
        return
    if name is None:
        _show_repository(result, share=share or each, dry_run=dry_run)
    else:
        _show_profile(result, dry_run=dry_run)
    for note in result.notes:
        output.say(f"note: {note}", root)
    output.report(result.warnings[:_MOST_PROBLEMS], root)
    _show_rest(len(result.warnings) - _MOST_PROBLEMS)
    output.say(_verdict(result, dry_run=dry_run))
    _show_use(result.prompts)


def _show_use(prompts: Sequence[AdoptedPrompt]) -> None:
    """For the template that reads the most values, since the others may be only its parts."""
    prompt = max(prompts, key=lambda p: len(p.variables) if p.jinja else -1, default=None)
    if not (prompt and prompt.jinja):
        return
    options = ", ".join(
        f"{k}={v if k == 'root' else str(v).lower()}" for k, v in prompt.jinja.items()
    )
    output.say(f"Jinja options, which must be those of your application: {options}")
    reads = f"  # reads {listing(prompt.variables)}" if prompt.variables else ""
    output.say(
        f"Use it so:\n  promptkit.load({dumps(prompt.name, ensure_ascii=False)}).render(...){reads}"
    )


def _verdict(result: Adoption, *, dry_run: bool) -> str:
    files = plural(len(result.files), "file")
    skipped = f" Skipped {len(result.skipped):,}." if result.skipped else ""
    if not (result.prompts or result.files):
        return f"Nothing new to adopt.{skipped}"
    if dry_run:
        return f"A dry run: {files} would be written.{skipped}"
    return f"Wrote {files}, and pinned {plural(len(result.prompts), 'prompt')}.{skipped}"


def _show_repository(result: Adoption, *, share: bool, dry_run: bool) -> None:
    _show_top(("PROMPT", "FILE"), [(p.name, p.source) for p in result.prompts])
    shared = [(f.name, f.size, len(f.prompts)) for f in result.fragments if len(f.prompts) > 1]
    _show_top(("SHARED, AND STORED ONCE", ">BYTES", ">FILES"), shared)
    repeated = [(w.excerpt, len(w.places), w.places[0]) for w in result.repeated]
    _show_top(("REPEATED PARAGRAPH", ">TIMES", "FIRST AT"), repeated)
    if result.near_copies:
        _show_near_copies(result.near_copies)
    for problem in result.skipped[:_MOST_PROBLEMS]:
        output.show(f"Skipped {problem}")
    _show_rest(len(result.skipped) - _MOST_PROBLEMS)
    if result.no_prompts:
        output.show(
            f"Not prompt files, so not pinned: {listing(result.no_prompts, most=_MOST_ROWS)}"
        )
    if result.already_adopted:
        output.show(f"{plural(len(result.already_adopted), 'file')} had been adopted before.")
    if result.prompts and not dry_run:
        then = "absorb" if share else "pin update"
        output.show(f"No original was changed. Go on editing them, then run `promptkit {then}`.")


def _show_top(headings: Sequence[str], rows: Sequence[Sequence[str | int]]) -> None:
    if rows:
        output.show_table(headings, rows[:_MOST_ROWS])
        _show_rest(len(rows) - _MOST_ROWS)
        output.show()


def _show_near_copies(copies: Sequence[NearCopy]) -> None:
    output.show("NEAR-COPIES THAT HAVE DRIFTED APART")
    for copy in copies[:_MOST_NEAR_COPIES]:
        output.show(textwrap.shorten(copy.wordings[0].text, 96, placeholder="..."))
        for wording in copy.wordings[:_MOST_WORDINGS]:
            output.show(f"  {listing(wording.places, most=1)}\n      {wording.excerpt}")
        if (hidden := len(copy.wordings) - _MOST_WORDINGS) > 0:
            output.show(f"  and {plural(hidden, 'other wording')}")
    _show_rest(len(copies) - _MOST_NEAR_COPIES)
    output.show()


def _show_rest(count: int) -> None:
    if count > 0:
        output.show(f"... and {count:,} more, which --json lists")


def _show_profile(result: Adoption, *, dry_run: bool) -> None:
    is_family = len(result.prompts) > 1
    output.show_table(
        ("FRAGMENT", ">BYTES", "USED BY" if is_family else ""),
        (
            (f.name, f.size, _holders(result, f.prompts) if is_family else "")
            for f in result.fragments
        ),
    )
    output.show()
    output.show_table(
        ("PROMPT", ">BYTES", "SHA256", "REASSEMBLES EXACTLY TO THE BODY OF"),
        ((p.name, p.size, p.sha256[:12], p.source) for p in result.prompts),
    )
    output.show()
    if is_family:
        _show_family(result)
    if result.export and dry_run:
        output.show(f"{result.export} would stay as it is, and become an export.")
    elif result.export:
        output.show(
            f"{result.export} is unchanged, and is now an export: `absorb` takes its edits."
        )
    if result.redundant:
        title = "Would be redundant" if dry_run else "Now redundant, and yours to delete"
        output.show(f"{title}: {', '.join(result.redundant)}")


def _show_family(result: Adoption) -> None:
    before, after = result.original_bytes, result.stored_bytes
    fragments = plural(len(result.fragments), "fragment")
    saved = before - after
    gain = f"{saved:,} saved ({saved / before:.0%})" if saved > 0 else "none saved"
    output.show(f"{before:,} bytes are now {after:,}, in {fragments}: {gain}.")
    for group in result.identical:
        output.show(f"Identical: {', '.join(group)}")
    if result.partial_sections:
        output.show()
        output.show_table(
            ("SECTION", "ONLY IN"),
            ((t[:50], _holders(result, names)) for t, names in result.partial_sections.items()),
        )
    output.show()


def _holders(result: Adoption, prompts: tuple[str, ...]) -> str:
    if len(prompts) == len(result.prompts):
        return "all"
    return listing(name.partition("@")[2] or "default" for name in prompts)


@app.command()
def absorb(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE", help="Exports or folders; else all.")
    ] = None,
    everywhere: Annotated[
        bool, typer.Option("--everywhere", help="Change a shared fragment for all its prompts.")
    ] = False,
    here: Annotated[
        bool, typer.Option("--here", help="Give the prompt its own copy of a shared fragment.")
    ] = False,
    dry_run: DryRunOption = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Carry hand edits of exports back into their fragments."""
    result = authoring.absorb(
        files or (), everywhere=everywhere, here=here, dry_run=dry_run, root=root
    )
    if json:
        output.show_json(result)
        return
    _show_absorption(result, open_project(root).tree)
    output.report(result.warnings, root)
    if result.exports and not dry_run:
        can_prove = hook.can_prove(root, result.prompts)
        output.say(f"No pin has moved. {how_to_approve(can_prove=can_prove)}", root)


def _show_absorption(result: Absorption, tree: DiskTree) -> None:
    if not result.exports:
        output.show("Nothing to absorb.")
        return
    for rewrite in result.rewrites:
        origin = f", a copy of {tree.show(rewrite.copy_of)}" if rewrite.copy_of else ""
        output.show_diff(f"{tree.show(rewrite.path)}{origin}", rewrite.notes, rewrite.diff)
    verb = "Would absorb" if result.dry_run else "Absorbed"
    if exact := [tree.show(path) for path in result.exports if path not in result.merged]:
        output.show(f"{verb} {listing(exact)}: the sources reassemble to the edited bytes.")
    if merged := [*map(tree.show, result.merged)]:
        output.show(f"{verb} {listing(merged)}, merged with edits made elsewhere.")
    if result.prompts:
        output.show(
            f"This changes {plural(len(result.prompts), 'prompt')}: {listing(result.prompts)}."
        )
