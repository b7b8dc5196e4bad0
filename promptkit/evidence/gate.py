"""`pin verify --evidence`."""

import os
import shlex
import tempfile
from collections.abc import Iterable
from pathlib import Path

import attrs

from promptkit.cases.case_files import dataset_paths
from promptkit.cases.layout import tests_folder
from promptkit.compose.assembly import Assembler
from promptkit.compose.layout import EVALS, EVIDENCE
from promptkit.compose.prompt import DEFAULT_VARIANT, Prompt
from promptkit.errors import Problem, PromptkitError
from promptkit.evidence.policy import Demand
from promptkit.evidence.records import evidence_path
from promptkit.evidence.status import Evidence
from promptkit.files.checkout import copy_staged
from promptkit.files.git import git, snapshot
from promptkit.files.tree import DiskTree, Tree
from promptkit.pins.verify import Verification


def with_evidence(result: Verification, root: Path) -> Verification:
    """`result`, with a problem for each prompt that lacks the evidence that the policy demands."""
    if not result.staged:
        return _check(result, DiskTree(root), root)
    # Tests and the workspace are read as folders, so the staged ones are laid out as such.
    with tempfile.TemporaryDirectory() as copy, snapshot(root) as index:
        staged = Path(copy, git(root, "rev-parse", "--show-prefix")[:-1])

        def lay_out(paths: Iterable[str]) -> None:
            if inside := [
                p for p in paths if (staged / p).resolve().is_relative_to(Path(copy).resolve())
            ]:
                copy_staged(root, inside, Path(copy))

        lay_out([EVALS, EVIDENCE])
        evidence = Evidence(staged)
        prompts = Assembler(index).prompts().values()
        known: set[str] = set()
        while new := {path for prompt in prompts for path in evidence.own_paths(prompt)} - known:
            lay_out(new)
            known |= new
        if (tests := tests_folder(staged / EVALS)).is_dir():
            lay_out({os.path.relpath(path, staged) for path in dataset_paths(tests)})
        try:
            return _check(result, index, staged)
        except PromptkitError as error:
            raise PromptkitError(*(_in_index(p, staged) for p in error.problems)) from None


def _in_index(problem: Problem, copy: Path) -> Problem:
    """The problem, placed in the project and not in the temporary copy."""
    if not (problem.file and Path(problem.file).is_relative_to(copy)):
        return problem
    message = f"{problem.message} (as it is staged)"
    return attrs.evolve(problem, file=os.path.relpath(problem.file, copy), message=message)


def _check(result: Verification, tree: Tree, evals_root: Path) -> Verification:
    project = Assembler(tree)
    evidence = Evidence(evals_root, project)
    required = evidence.policy.required(project, project.prompts())
    if not required:
        remedy = "Mark a profile as the default, or list prompts under `evidence` in eval.yaml."
        raise PromptkitError(Problem("the policy asks for no prompt's evidence", remedy))
    problems = tuple(
        Problem(
            f"{prompt.name}: {standing.summary}",
            f"Run `{_command(prompt, evidence.demand(prompt))}`.",
            file=tree.show(evidence_path(prompt.name)),
        )
        for prompt in required
        if (standing := evidence.check(prompt)).state != "passing"
    )
    names = tuple(prompt.name for prompt in required)
    return attrs.evolve(result, evidence=names, problems=result.problems + problems)


def _command(prompt: Prompt, demand: Demand) -> str:
    words = ["promptkit", "eval", "run", "--profile", prompt.profile]
    words += [] if prompt.variant == DEFAULT_VARIANT else ["--variant", prompt.variant]
    words += ["--suite", demand.suite, *(["--model", demand.model] if demand.model else [])]
    return shlex.join([*words, "--record"])
