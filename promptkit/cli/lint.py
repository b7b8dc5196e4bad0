"""`promptkit lint`."""

from typing import Annotated

import typer

from promptkit import authoring
from promptkit.cli import output
from promptkit.cli.options import JsonOption, RootOption, new_app
from promptkit.errors import first_of_each

app = new_app()

_SHOWN_WHOLE = 30
_SHOWN_ALIKE = 5


@app.command()
def lint(
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="List every finding.")] = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Find mistakes in fragments, profiles, variants and exports."""
    findings = authoring.lint(root=root)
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
