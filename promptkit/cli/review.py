"""`promptkit diff`, `stats` and `lint`."""

import heapq
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from promptkit import authoring
from promptkit.authoring.review import diffing
from promptkit.authoring.review.costs import PromptStats, Share, describe_counts
from promptkit.authoring.review.diffing import Diff
from promptkit.cli import output
from promptkit.cli.options import JsonOption, RootOption, TokenizerOption, new_app, prompt_names
from promptkit.errors import Problem, PromptkitError, first_of_each, listing, plural

app = new_app()

DiffFormat = Literal["text", "markdown"]


@app.command()
def diff(
    revision: Annotated[str | None, typer.Argument(metavar="REV", help="By default HEAD.")] = None,
    between: Annotated[
        tuple[str, str] | None,
        typer.Option(
            metavar="A B",
            help="Compare two prompts, such as builder and HEAD:builder.",
            autocompletion=prompt_names,
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PROMPT", help="Exit 1 if any other prompt moved.", autocompletion=prompt_names
        ),
    ] = None,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit 1 if any prompt moved or export was edited.")
    ] = False,
    style: Annotated[DiffFormat, typer.Option("--format", help="How to print.")] = "text",
    tokenizer: TokenizerOption = None,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Show which prompts differ from a git revision, and how."""
    if between and (revision or only):
        remedy = "To compare across revisions, name a prompt as REV:PROMPT."
        raise PromptkitError(Problem("--between takes neither a revision nor --only", remedy))
    if between:
        result = authoring.diff_between(*between, tokenizer=tokenizer, root=root)
    else:
        result = authoring.diff(revision or "HEAD", tokenizer=tokenizer, root=root)
    strays = result.moved_besides(only) if only else ()

    if json:
        output.show_json(result)
    elif style == "markdown":
        output.show(diffing.markdown(result))
    else:
        _show_diff(result)
    if only and strays:
        message = f"{listing(strays)} moved, but only {listing(only)} may"
        output.report([Problem(message, "Keep the change inside the variant, or split it off.")])
    raise typer.Exit(1 if strays or (exit_code and result.moved_besides(())) else 0)


def _show_diff(result: Diff) -> None:
    output.show(diffing.headline(result))
    if result.changed:
        output.show()
        headings = [heading.upper() for heading in diffing.HEADINGS]
        output.show_table(headings, map(diffing.row, result.changed))
        output.show()
    for edit, prompts in diffing.edits_with_prompts(result).items():
        output.show_diff(f"{edit.summary}, in {listing(prompts)}", edit.notes, edit.diff)
    for title, notes in diffing.remarks(result).items():
        output.show("\n  ".join((f"{title}:", *notes)) + "\n")
    if result.identical:
        output.show(f"Identical, no eval needed: {listing(result.identical, most=30)}")
    if result.changed:
        output.show(describe_counts(result.tokenizer))


_BAR_WIDTH = 30
_MATRIX_COLUMNS = 12
_LARGEST = 20


@app.command()
def stats(
    profile: Annotated[
        str | None,
        typer.Argument(
            metavar="PROFILE",
            help="Or PROFILE@VARIANT. Else all prompts.",
            autocompletion=prompt_names,
        ),
    ] = None,
    tokenizer: TokenizerOption = None,
    tools: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tools to count instead of pinned ones.")
    ] = None,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Show what the bytes and tokens are spent on."""
    result = authoring.stats(profile, tokenizer=tokenizer, tools=tools, root=root)
    if json:
        output.show_json(result)
        return
    if not result.prompts:
        output.say(output.NO_PROFILES)
        return
    output.show(f"{_stats_headline(result.prompts)}\n")
    if profile:
        _show_shares(result.prompts[0])
    elif len(result.prompts) > _MATRIX_COLUMNS:
        _show_largest(result.prompts)
    else:
        _show_matrix(result.prompts)
    output.show()
    output.show(describe_counts(result.tokenizer))
    if result.tokenizer:
        output.show("The total counts the whole text, in which a token can span two fragments.")
    if any(prompt.tool_tokens for prompt in result.prompts):
        output.show("Tools are counted as compact JSON; each provider words them its own way.")


def _stats_headline(prompts: Sequence[PromptStats]) -> str:
    top = max(prompts, key=lambda prompt: prompt.tokens)
    tokens = plural(top.tokens, "token")
    if len(prompts) > 1:
        return f"The largest of {len(prompts):,} prompts is {top.name}, with {tokens}."
    part = max((s for s in top.shares if s.kind == "part"), key=lambda share: share.tokens)
    return (
        f"{top.name} has {tokens}, and its largest fragment is {part.name}, with {part.tokens:,}."
    )


def _show_shares(prompt: PromptStats) -> None:
    largest = max(item.share for item in prompt.shares) or 1
    rows: list[tuple[str | int, ...]] = []
    for kind, total, tokens in (
        ("part", f"total: {prompt.name}", prompt.tokens),
        ("tool", "total: tools", prompt.tool_tokens),
    ):
        if items := [item for item in prompt.shares if item.kind == kind]:
            for item in items:
                bar = "#" * round(_BAR_WIDTH * item.share / largest)
                name = f"tool: {item.name}" if kind == "tool" else item.name
                rows.append((name, item.size, item.tokens, f"{item.share:.1%}", bar))
            share = sum(item.share for item in items)
            rows.append((total, sum(item.size for item in items), tokens, f"{share:.1%}", ""))
    output.show_table(("FRAGMENT", ">BYTES", ">TOKENS", ">SHARE", ""), rows)


def _show_largest(prompts: Sequence[PromptStats]) -> None:
    """For too many prompts to stand side by side: the largest, and the most costly fragments."""
    parts = {p.name: [share for share in p.shares if share.kind == "part"] for p in prompts}
    uses: dict[str, list[Share]] = {}
    for share in itertools.chain(*parts.values()):
        uses.setdefault(share.name, []).append(share)
    rows: list[tuple[str | int, ...]] = [
        (p.name, p.size, p.tokens, p.tool_tokens, len(parts[p.name]))
        for p in heapq.nlargest(_LARGEST, prompts, key=lambda p: p.tokens + p.tool_tokens)
    ]
    totals = (sum(p.size for p in prompts), sum(p.tokens for p in prompts))
    rows.append((f"all {len(prompts):,}", *totals, sum(p.tool_tokens for p in prompts), len(uses)))
    output.show_table(("LARGEST PROMPTS", ">BYTES", ">TOKENS", ">TOOL TOKENS", ">FRAGMENTS"), rows)
    shared = [(n, s[0].tokens, len(s), s[0].tokens * len(s)) for n, s in uses.items() if len(s) > 1]
    if shared:
        output.show()
        output.show_table(
            ("COSTLIEST SHARED FRAGMENTS", ">TOKENS", ">USES", ">IN ALL"),
            heapq.nlargest(_LARGEST, shared, key=lambda row: row[-1]),
        )
    output.show()
    output.show("Name a profile to see its fragments; --json lists all.")


def _show_matrix(prompts: Sequence[PromptStats]) -> None:
    columns = [{s.name: s.tokens for s in p.shares if s.kind == "part"} for p in prompts]
    rows: list[list[str | int]] = [
        [name, *(column.get(name, "-") for column in columns)]
        for name in dict.fromkeys(name for column in columns for name in column)
    ]
    rows.append(["total tokens", *(prompt.tokens for prompt in prompts)])
    rows.append(["total bytes", *(prompt.size for prompt in prompts)])
    if any(prompt.tool_tokens for prompt in prompts):
        rows.append(["tool tokens", *(prompt.tool_tokens for prompt in prompts)])
        shares = (sum(s.share for s in p.shares if s.kind == "part") for p in prompts)
        rows.append(["prompt's share of request", *(f"{share:.1%}" for share in shares)])
    # A variant's column follows its profile's, so `@llama` is name enough.
    names = (f">@{p.name.partition('@')[2]}" if "@" in p.name else f">{p.name}" for p in prompts)
    output.show_table(("TOKENS", *names), rows)


_SHOWN_WHOLE = 20
_SHOWN_ALIKE = 5


@app.command()
def lint(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH...", help="Files or folders. By default the project."),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="List every finding.")] = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Find mistakes in prompt files and skills. With a PATH, it needs no project."""
    findings = authoring.lint(*paths or (), root=root)
    has_errors = any(finding.severity == "error" for finding in findings)
    ok = not (findings if strict else has_errors)
    if json:
        output.show_json({"ok": ok, "findings": findings})
    else:
        most = _SHOWN_ALIKE if len(findings) > _SHOWN_WHOLE and not everything else len(findings)
        shown, left_out = first_of_each(findings, lambda finding: finding.code, most=most)
        output.report(shown, root, err=False)
        if left_out:
            counts = ", ".join(f"{count:,} {code}" for code, count in left_out.items())
            output.show(f"Left out, unless you pass --all: {counts}.")
        failed = "failed" if has_errors else "failed, since --strict counts warnings"
        output.show(f"Lint {'passed' if ok else failed}: {output.tally(findings)}.")
    raise typer.Exit(0 if ok else 1)
