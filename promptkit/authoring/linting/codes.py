"""Findings and their codes. A code never changes its meaning."""

from typing import Literal

import attrs

from promptkit.errors import Problem

SEVERITIES: dict[str, Literal["error", "warning"]] = {
    "invalid": "error",
    "conflict-marker": "error",
    "bidi-character": "error",
    "required-text-missing": "error",
    "variant-frontmatter": "warning",
    "unused-fragment": "warning",
    "empty-fragment": "warning",
    "missing-newline": "warning",
    "trailing-blank-lines": "warning",
    "bom": "warning",
    "mixed-line-endings": "warning",
    "hidden-character": "warning",
    "repeated-paragraph": "warning",
    "identical-variants": "warning",
    "ambiguous-model": "warning",
    "unused-variable": "warning",
    "early-variable": "warning",
    "git-conversion": "warning",
    "copied-paragraph": "warning",
    "host-size-limit": "warning",
    "unpinned-import": "warning",
    "missing-setting": "warning",
    "invalid-frontmatter": "warning",
    "ambiguous-frontmatter": "warning",
    "export-left-behind": "warning",
    "unpinned-file": "warning",
    "unreadable-file": "warning",
    "broken-link": "warning",
    "name-clash": "warning",
    "skill-name": "warning",
    "skill-list-budget": "warning",
    "rejected-setting": "warning",
}


@attrs.frozen
class LintFinding(Problem):
    """A problem that lint found."""

    code: str = attrs.field(kw_only=True)

    @property
    def headline(self) -> str:
        return f"{super().headline} [{self.code}]"


def finding(
    code: str, message: str, remedy: str, file: str, line: int | None = None
) -> LintFinding:
    return LintFinding(message, remedy, file=file, line=line, code=code, severity=SEVERITIES[code])


def from_validation(problem: Problem) -> LintFinding:
    code = "invalid" if problem.severity == "error" else "variant-frontmatter"
    return LintFinding(**attrs.asdict(problem), code=code)
