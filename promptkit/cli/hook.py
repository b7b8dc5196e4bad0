"""`promptkit pin verify`, which runs at every commit and so must work without importing Typer."""

from pathlib import Path

from promptkit.cli import output
from promptkit.compose.layout import find_root
from promptkit.project import Project


def plain_verify(arguments: list[str]) -> tuple[Path | None, bool] | None:
    """The root and `--staged`, if the command line is `pin verify` with no other option."""
    root, words = None, []
    remaining = iter(arguments)
    for word in remaining:
        if word != "--root":
            words.append(word)
        elif (folder := next(remaining, "")) and root is None:
            root = Path(folder)
        else:
            return None
    if words in (["pin", "verify"], ["pin", "verify", "--staged"]):
        return root, "--staged" in words
    return None


def verify(root: Path | None, *, staged: bool, evidence: bool = False, json: bool = False) -> int:
    """Print the report, and return the exit code."""
    result = Project.open(root).verify(staged=staged)
    if evidence:
        from promptkit.evidence.gate import with_evidence

        result = with_evidence(result, find_root(root))
    if json:
        output.show_json({"ok": result.ok, **output.public_fields(result)})
    else:
        output.show_report(str(result), root)
    return 0 if result.ok else 1
