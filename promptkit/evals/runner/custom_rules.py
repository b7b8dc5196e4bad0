"""Loading the rules that users write."""

import runpy
import traceback
from collections.abc import Sequence
from pathlib import Path

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.scoring import Rule
from promptkit.files.tree import show_path

_PREFIX = "rule_"


def load_rules(folder: Path, files: Sequence[Path]) -> dict[str, Rule]:
    """Each function `rule_some_name` in these Python files, as the rule `some-name`."""
    rules: dict[str, Rule] = {}
    for path in (folder / file for file in files):
        found = {
            name.removeprefix(_PREFIX).replace("_", "-"): value
            for name, value in _execute(path).items()
            if name.startswith(_PREFIX) and callable(value)
        }
        if not found or not found.keys().isdisjoint(rules):
            message = "defines a rule that another file has" if found else "defines no rule"
            remedy = "Give each rule one function, as `def rule_NAME(case, transcript)`."
            raise PromptkitError(Problem(message, remedy, file=show_path(path)))
        rules |= found
    return rules


def _execute(path: Path) -> dict[str, object]:
    try:
        return runpy.run_path(str(path))
    except Exception as error:  # noqa: BLE001 - the user's code may raise anything
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        line = frames[-1].lineno if frames else getattr(error, "lineno", None)
        remedy = "Fix the file, or take it out of `rule_files`."
        problem = Problem(
            f"{type(error).__name__}: {error}", remedy, file=show_path(path), line=line
        )
        raise PromptkitError(problem) from None
