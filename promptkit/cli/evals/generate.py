"""`promptkit eval generate`."""

import contextlib
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import attrs
import typer

from promptkit import evals
from promptkit.cli import output
from promptkit.cli.evals.conclusion import describe_spent
from promptkit.cli.options import JsonOption, RootOption, new_app
from promptkit.errors import listing, plural
from promptkit.evals.generation.generate import Generation

app = new_app()

_MOST_REASONS = 3


@app.command()
def generate(
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default, evals/eval.yaml.")
    ] = None,
    repo: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="By default, workspace/ beside the config, else here."),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option("--output", metavar="DIR", help="By default, generated/ beside the config."),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="ID", help="provider/model.")] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="An OpenAI-style server.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the seeds and say what would be asked.")
    ] = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Have a model write tests of a repository's docs, and keep the valid ones."""
    with _progress() as on_progress:
        result = evals.generate(
            config,
            repo=repo,
            output=folder,
            model=model,
            base_url=base_url,
            dry_run=dry_run,
            on_progress=on_progress,
            root=root,
        )
    output.report(result.warnings)
    if json:
        fields = attrs.asdict(result, recurse=False)
        fields["cost"] = None if dry_run else result.spent.cost
        output.show_json({"ok": result.ok, "missing": result.missing, **fields})
    elif dry_run:
        _show_plan(result)
    else:
        _show_result(result, root)
    raise typer.Exit(0 if result.ok else 1)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal. Anywhere else, a line at the start and one for every tenth case."""
    if not sys.stderr.isatty():
        yield _say_progress
        return
    from rich import console, progress

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", visible=False)
        yield lambda done, total: bar.update(task, completed=done, total=total, visible=True)


def _say_progress(done: int, total: int) -> None:
    if done % 10 == 0:
        output.say(
            f"{done:,} of {total:,} cases" if done else f"Asking for {plural(total, 'case')}."
        )


def _show_plan(plan: Generation) -> None:
    output.show_table(
        ("CATEGORY", "PROMPT", ">COUNT", ">EXISTING"),
        ((seed.category, seed.prompt, seed.count, seed.existing) for seed in plan.seeds),
    )
    output.show(f"\nDocuments in {plan.repo}: {listing(plan.documents) or 'none'}")
    output.show(
        f"Would ask {plan.model or 'a model'} for {plural(plan.missing, 'case')} "
        f"in at most {plural(plan.most_requests, 'request')}, and write them to {plan.output}."
    )


def _show_result(result: Generation, root: Path | None) -> None:
    output.show_table(
        ("CATEGORY", "PROMPT", ">COUNT", ">EXISTING", ">WRITTEN", ">REJECTED"),
        (
            (s.category, s.prompt, s.count, s.existing, len(s.written), len(s.rejected))
            for s in result.seeds
        ),
    )
    output.show()
    output.show(describe_spent(result.spent))
    for seed in (seed for seed in result.seeds if seed.missing):
        short = f"{plural(seed.missing, 'case')} short after {plural(seed.requests, 'request')}"
        output.show(f"{seed.category} is {short}.", colour="red")
        for rejection in list(dict.fromkeys(seed.rejected))[-_MOST_REASONS:]:
            output.show(f"  {rejection}")
    if written := sum(len(seed.written) for seed in result.seeds):
        paths = shlex.join(("--tests", result.output, "--workspace", result.repo))
        output.say(f"Read the new cases, then run `promptkit eval run {paths}`.", root)
    wrote = f"Wrote {plural(written, 'case')} from {result.model} to {result.output}."
    if not result.ok:
        output.show(
            "Run it again for the rest, or try a stronger --model. --json has every reason."
        )
        output.show(f"{wrote} It still lacks {result.missing:,}.", colour="red")
    elif written:
        output.show(wrote)
    else:
        output.show(f"{result.output} has all its cases. For more, raise a seed's `count`.")
