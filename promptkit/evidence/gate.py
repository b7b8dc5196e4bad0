"""Whether a prompt's records speak of it and its tests as they are now: `pin verify --evidence`."""

import functools
import json
import os
import shlex
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import attrs

from promptkit.cases.case import Case
from promptkit.cases.case_files import dataset_paths
from promptkit.cases.config import DEFAULT_HARNESS, NO_MODEL, EvalConfig, project_config, rule_code
from promptkit.cases.layout import suite_files, tests_folder
from promptkit.cases.own_files import MODULE_NAMES, file_sha256, function_file
from promptkit.cases.selection import select_cases
from promptkit.cases.workspace import project_workspace
from promptkit.compose.assembly import Assembler
from promptkit.compose.layout import EVALS, EVIDENCE
from promptkit.compose.prompt import DEFAULT_VARIANT, Aspect, Prompt
from promptkit.errors import Problem, PromptkitError, listing
from promptkit.evidence.policy import Demand, Policy
from promptkit.evidence.records import Record, evidence_path, read_records
from promptkit.files.checkout import copy_staged
from promptkit.files.git import git, snapshot
from promptkit.files.text import sha256
from promptkit.files.tree import DiskTree, Tree
from promptkit.pins.verify import Verification

_ASPECTS: dict[Aspect, str] = {
    "text": "the prompt",
    "settings": "the settings",
    "variables": "the variables",
    "tools": "the tools",
}


@attrs.frozen
class EvidenceStatus:
    """A prompt's evidence, measured against the policy."""

    state: Literal["none", "stale", "failing", "passing"]
    summary: str
    pass_rate: float | None = None

    @property
    def label(self) -> str:
        return self.state if self.pass_rate is None else f"{self.state} ({self.pass_rate:.0%})"


class Evidence:
    """A project's evidence. Tests and the workspace are read only if there is a record to check."""

    def __init__(self, root: Path, project: Assembler | None = None) -> None:
        """`project` has the subagents' prompts, if they are not to be read from `root`."""
        self._tree = DiskTree(root)
        self._project = project or Assembler(self._tree)
        self._suite = functools.cache(lambda name: select_cases(root / EVALS, suite=name).cases)
        self._workspace = functools.cache(lambda: project_workspace(root))

    @functools.cached_property
    def config(self) -> EvalConfig:
        return project_config(self._tree)

    @functools.cached_property
    def policy(self) -> Policy:
        return Policy(self.config.source["evidence"])

    def standing(self, prompt: Prompt) -> EvidenceStatus:
        """For reports, in which a record that cannot be checked counts as stale."""
        try:
            return self.check(prompt)
        except PromptkitError as error:
            return EvidenceStatus(
                "stale", f"its evidence cannot be checked: {error.problems[0].headline}"
            )

    def check(self, prompt: Prompt) -> EvidenceStatus:
        """Judge by the records of the project's set-up. If several count, the worst decides."""
        records = read_records(self._tree, prompt.name)
        if not records:
            return EvidenceStatus("none", "it has no evidence")
        demand = self.demand(prompt)
        mismatches = [self.mismatch(record, prompt) for record in records]
        if not (fitting := [r for r, how in zip(records, mismatches, strict=True) if not how]):
            others = listing(dict.fromkeys(filter(None, mismatches)))
            return EvidenceStatus("none", f"it has no evidence for its set-up, only {others}")
        current = [record for record in fitting if not self.changed_since(record, prompt)]
        if not current:
            changed = " and ".join(self.changed_since(fitting[-1], prompt))
            return EvidenceStatus("stale", f"its evidence is stale: {changed} changed")
        worst = min(reversed(current), key=lambda record: record.pass_rate)
        rate = worst.pass_rate
        summary = f"it passed {rate:.1%} of {demand.suite} on {worst.model}"
        summary += f" through {worst.harness}" * bool(worst.function_file)
        summary += " (at a base URL)" * worst.own_server
        if rate >= demand.threshold - 1e-9:
            return EvidenceStatus("passing", summary, rate)
        summary += f", and needs {demand.threshold:.1%}"
        if len(current) > 1:
            summary += "; if that is not your set-up, name yours in eval.yaml or delete that record"
        return EvidenceStatus("failing", summary, rate)

    def mismatch(self, record: Record, prompt: Prompt) -> str | None:
        """How the record is not of what `eval run --record` would run, as "on A instead of B"."""
        demand, harness = self.demand(prompt), self._harness
        if record.suite != demand.suite:
            return f"of {record.suite} instead of {demand.suite}"
        if record.harness != harness:
            return f"through {record.harness} instead of {harness}"
        exports = (export.path for export in self._project.profile(prompt.profile).exports)
        if record.place not in (None, place := self.config.prompt_place(exports)):
            return f"with the prompt as {record.place} instead of {place}"
        model = demand.model or self._default_model(record.suite, prompt)
        # A function that asks for no model has its own, which only the policy can overrule.
        has_own = record.model == NO_MODEL and record.unread_model in (None, model)
        if model not in (None, record.model) and (demand.model or not has_own):
            return f"on {record.model} instead of {model}"
        return None

    @functools.cached_property
    def _harness(self) -> str:
        """As a record names it."""
        harness = self.config.harness or DEFAULT_HARNESS
        file, _, name = harness.rpartition(":")
        return f"{function_file(self._tree.root, file) or file}:{name}" if file else harness

    def _default_model(self, suite: str, prompt: Prompt) -> str | None:
        """As a record names it. None unless eval.yaml or the tests name one for every test."""
        cases = (case for case in self._suite(suite) if case.is_for(prompt.profile))
        models = {case.model or self.config.model or "" for case in cases}
        return ", ".join(sorted(models)) if models and all(models) else None

    def demand(self, prompt: Prompt) -> Demand:
        """With the suite under its own name: `core` may stand for core-tests."""
        demand = self.policy.demand(prompt)
        suites, name = suite_files(self._tree.root / EVALS), demand.suite.removesuffix(".json")
        is_short = name not in suites and f"{name}-tests" in suites
        return demand._replace(suite=f"{name}-tests" if is_short else name)

    def changed_since(self, record: Record, prompt: Prompt) -> list[str]:
        """What is no longer as it was when the record was made, each as a noun phrase."""
        cases = [case for case in self._suite(record.suite) if case.is_for(prompt.profile)]
        config = self.config
        tests = tests_sha256(cases, config, rule_code(self._tree.root / EVALS, config))
        has_same_tests = record.tests_sha256 == tests and not any(c.unenforced for c in cases)
        had_options = record.sent_whole_tools or record.harness != DEFAULT_HARNESS
        own = record.function_file or "an MCP server"
        own += ", a module that it imports, `harness_files` or eval.yaml's tools"
        unchanged = {
            **{_ASPECTS[aspect]: False for aspect in record.differences(prompt.identity)},
            "`rules`, `grader`, `variables` or the tests": has_same_tests,
            "what is sent of the tools": had_options or prompt._tools.is_plain(),
            "the workspace": self._workspace().has_hash(record.workspace_sha256),
            "the limits in eval.yaml": record.limits_sha256 in (None, limits_sha256(config)),
            own: self._has_same_toolbox(record),
            **{
                name: file_sha256(self._tree.root / name) == ran
                for name, ran in record.modules.items()
            },
            **{
                f"the subagent {name}": fingerprint == subagent_fingerprint(self._project, name)
                for name, fingerprint in (record.subagents or {}).items()
            },
        }
        return [what for what, same in unchanged.items() if not same]

    def own_paths(self, prompt: Prompt) -> list[str]:
        """Paths from the root that hold the user's own files that its records depend on.

        Once those are there, they may import more.
        """
        records = [r for r in read_records(self._tree, prompt.name) if r.toolbox_sha256]
        functions = [record.function_file for record in records if record.function_file]
        names = (name for record in records for name in record.modules)
        modules = [name.removesuffix(MODULE_NAMES) or "." for name in names]
        return (
            [*modules, *self.config.toolbox.paths(self._tree.root, *functions)] if records else []
        )

    def _has_same_toolbox(self, record: Record) -> bool:
        if record.toolbox_sha256 is None:
            return True
        function = filter(None, [record.function_file])
        return (
            record.toolbox_sha256
            == self.config.toolbox.with_files(self._tree.root, *function).sha256
        )


def tests_sha256(cases: Iterable[Case], config: EvalConfig, code: Sequence[str]) -> str:
    """A hash of all that decides these tests' verdicts. `code` is that of the custom rules."""
    tests = sorted(case.fingerprint() for case in cases)
    setup = [sorted(config.rules), code, config.grader, sorted(config.variables.items())]
    return sha256(json.dumps([tests, setup]))


def limits_sha256(config: EvalConfig) -> str:
    """A hash of the caps and the shell, as far as eval.yaml sets them.

    Defaults are left out, so that a release which changes one makes no record stale.
    """
    limits = {key: config.source[key].data() for key in ("max_steps", "max_tokens", "shell")}
    return sha256(json.dumps({k: v for k, v in limits.items() if v}, sort_keys=True))


def subagent_fingerprint(project: Assembler, name: str) -> str | None:
    """None if there is no such profile, or if it cannot be assembled."""
    try:
        is_known = name.partition("@")[0] in project.profile_names
        return project.find(name).fingerprint if is_known else None
    except PromptkitError:
        return None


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
