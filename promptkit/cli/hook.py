"""`promptkit pin verify`, which runs at every commit and so must work without importing Typer."""

from collections.abc import Collection
from pathlib import Path

import attrs

from promptkit.cli import output
from promptkit.compose.assembly import open_project
from promptkit.compose.layout import EVALS, find_root
from promptkit.errors import Problem, PromptkitError
from promptkit.project import Project


def plain_verify(arguments: list[str]) -> tuple[Path | None, bool, str | None] | None:
    """The root, `--staged` and `--against`, if it is `pin verify` with no other option."""
    values: dict[str, str] = {}
    words, remaining = [], iter(arguments)
    for word in remaining:
        if word not in ("--root", "--against"):
            words.append(word)
        elif (value := next(remaining, "")) and word not in values:
            values[word] = value
        else:
            return None
    if words not in (["pin", "verify"], ["pin", "verify", "--staged"]):
        return None
    root = Path(values["--root"]) if "--root" in values else None
    return root, "--staged" in words, values.get("--against")


def can_prove(root: Path | None, changed: Collection[str] = ()) -> bool:
    """Whether the project has tests, or one of these prompts is a skill that has its own."""
    from promptkit.cases.layout import has_tests, skill_test_files

    if has_tests((folder := find_root(root)) / EVALS):
        return True
    project = open_project(folder, budgets=False)
    tested = {skill for skill in project.listing.members if skill_test_files(folder / skill)}
    prompts = map(project.find, filter(project.has_prompt, changed if tested else ()))
    return any(prompt._skill and prompt._skill.folder in tested for prompt in prompts)


def verify(
    root: Path | None,
    *,
    staged: bool,
    against: str | None,
    evidence: bool = False,
    markdown: Path | None = None,
    json: bool = False,
) -> int:
    """Print the report, and return the exit code."""
    if markdown and against is None:
        raise PromptkitError(Problem("--markdown writes a summary of proofs", "Add --against REV."))
    result = Project.open(root).verify(staged=staged)
    if result.drift:
        changed = [drift.prompt for drift in result.drift]
        result = attrs.evolve(result, has_tests=can_prove(root, changed))
    if evidence or against is not None:
        from promptkit.evidence.gate import with_gates

        folder = find_root(root)
        result = with_gates(result, folder, evidence=evidence, against=against, markdown=markdown)
    if json:
        output.show_json({"ok": result.ok, **output.public_fields(result)})
    else:
        output.show_report(str(result), root)
    return 0 if result.ok else 1
