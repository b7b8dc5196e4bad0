"""Whether a prompt's records speak of it, its tests and its agent's code as they are now."""

import functools
import json
import os
import posixpath
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import attrs

from promptkit.cases.case import Case
from promptkit.cases.case_files import dataset_paths
from promptkit.cases.config import (
    DEFAULT_HARNESS,
    NO_MODEL,
    EvalConfig,
    Toolbox,
    project_config,
    rule_code,
)
from promptkit.cases.layout import has_tests, skill_test_files, suite_files, tests_folder
from promptkit.cases.own_files import MODULE_NAMES, file_sha256, function_file
from promptkit.cases.selection import select_cases
from promptkit.cases.skill_tests import own_tests
from promptkit.cases.workspace import project_workspace
from promptkit.compose.assembly import Assembler
from promptkit.compose.layout import EVALS
from promptkit.compose.offered import description, listing_sha256, skills_by_name
from promptkit.compose.prompt import Aspect, Prompt
from promptkit.compose.roster import Roster
from promptkit.errors import Problem, PromptkitError, listing
from promptkit.evidence.policy import USUAL_SUITE, Demand, Policy
from promptkit.evidence.proofs import Proof, proved_names, read_proof
from promptkit.evidence.records import Record, read_records
from promptkit.files.checkout import Copy
from promptkit.files.git import snapshot
from promptkit.files.stored import ConflictedFile, DamagedFile
from promptkit.files.text import sha256
from promptkit.files.tree import DiskTree

_ASPECTS: dict[Aspect, str] = {
    "text": "the prompt",
    "settings": "the settings",
    "variables": "the variables",
    "tools": "the tools",
    "files": "the files of its skill or template",
    "rendering": "the roles or Jinja's options",
}


@attrs.frozen
class EvidenceStatus:
    """A prompt's evidence, measured against the policy."""

    state: Literal["none", "stale", "failing", "passing"]
    summary: str
    pass_rate: float | None = None
    lost: tuple[str, ...] = ()
    """The tests that went from always passing to always failing, with no proof of the change."""

    @property
    def label(self) -> str:
        return self.state if self.pass_rate is None else f"{self.state} ({self.pass_rate:.0%})"


class Evidence:
    """A project's evidence. Tests and the workspace are read only if there is a record to check."""

    def __init__(
        self,
        root: Path,
        project: Assembler | None = None,
        fetch: Callable[[Iterable[str]], bool] = lambda _: False,
    ) -> None:
        """`project` has the prompts, records and proofs, if they are not to be read from `root`.

        `fetch` is as in `Copy`, where `root` is one.
        """
        self._tree = DiskTree(root)
        self._fetch = fetch
        self.project = project or Assembler(self._tree)
        self.fingerprint = Fingerprints(self.project)
        self.toolbox = functools.cache(self._toolbox)
        self.suite = functools.cache(self._suite)
        self._suite_names = functools.cache(lambda: suite_files(root / EVALS).keys())
        self._workspace = functools.cache(lambda: project_workspace(root))
        self._of_skills: dict[str, tuple[Case, ...]] = {}
        self._tests_sha256: dict[tuple[str, ...], str] = {}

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

    def check(self, prompt: Prompt, *, losses: bool = True) -> EvidenceStatus:
        """Judge by the records of the project's set-up. If several count, the worst decides."""
        if not (records := self.records(prompt.name)):
            return EvidenceStatus("none", "it has no evidence")
        demand = self.demand(prompt)
        mismatches = [self.mismatch(record, prompt) for record in records]
        if not (fitting := [r for r, how in zip(records, mismatches, strict=True) if not how]):
            others = listing(dict.fromkeys(filter(None, mismatches)))
            return EvidenceStatus("none", f"it has no evidence for its set-up, only {others}")
        current = [*{r.setup: r for r in fitting if not self.changed_since(r, prompt)}.values()]
        if not current:
            changed = " and ".join(self.changed_since(fitting[-1], prompt))
            return EvidenceStatus("stale", f"its evidence is stale: {changed} changed")
        worst = min(reversed(current), key=lambda record: record.pass_rate)
        rate = worst.pass_rate
        summary = f"it passed {rate:.1%} of {_named(demand.suite)} on {worst.model}"
        summary += f" through {worst.harness}" * bool(worst.function_file)
        summary += " (at a base URL)" * worst.own_server
        unproved = (r for r in current if losses and not self.is_covered(prompt.name, r))
        if lost := tuple(test for record in unproved for test in record.lost):
            summary += f", but always fails what it always passed before: {listing(lost)}"
            return EvidenceStatus("failing", summary, rate, lost)
        if demand.is_met(rate):
            return EvidenceStatus("passing", summary, rate)
        summary += f", and needs {demand.threshold:.1%}"
        if len(current) > 1:
            summary += "; if that is not your set-up, name yours in eval.yaml or delete that record"
        return EvidenceStatus("failing", summary, rate)

    def mismatch(self, record: Record, prompt: Prompt, given: str | None = None) -> str | None:
        """How the record is not of what `eval run --record` would run, as "on A instead of B".

        `given` is a model that the command line names.
        """
        demand, harness = self.demand(prompt), self.harness
        if record.suite != demand.suite:
            return f"of {_named(record.suite)} instead of {_named(demand.suite)}"
        if record.harness != harness:
            return f"through {record.harness} instead of {harness}"
        if record.place not in (None, place := self.config.prompt_place(self.project, prompt)):
            return f"with the prompt as {record.place} instead of {place}"
        model = given or demand.model or self._default_model(prompt)
        # A function that asks for no model has its own, which only the policy can overrule.
        has_own = record.model == NO_MODEL and record.unread_model in (None, model)
        if model not in (None, record.model) and (
            model == self.policy.model(prompt) or not has_own
        ):
            return f"on {record.model} instead of {model}"
        return None

    @functools.cached_property
    def harness(self) -> str:
        """As a record names it."""
        harness = self.config.harness or DEFAULT_HARNESS
        file, _, name = harness.rpartition(":")
        self._fetch(filter(None, [file]))
        return f"{function_file(self._tree.root, file) or file}:{name}" if file else harness

    def _default_model(self, prompt: Prompt) -> str | None:
        """As a record names it. None unless eval.yaml or the tests name one for every test."""
        models = {case.model or self.config.model or "" for case in self.tests_for(prompt)}
        return ", ".join(sorted(models)) if models and all(models) else None

    def demand(self, prompt: Prompt) -> Demand:
        """With the suite under its own name: `core` may stand for core-tests."""
        demand, suites = self.policy.demand(prompt), self._suite_names()
        if not (name := demand.suite.removesuffix(".json")):
            return demand._replace(suite=USUAL_SUITE if USUAL_SUITE in suites else "")
        is_short = name not in suites and f"{name}-tests" in suites
        return demand._replace(suite=f"{name}-tests" if is_short else name)

    def tests_for(self, prompt: Prompt, suite: str | None = None) -> list[Case]:
        """Those that would run on it, of a suite or else of the policy's."""
        cases = self.suite(self.demand(prompt).suite if suite is None else suite)
        return [*(case for case in cases if case.is_for(prompt)), *self._own_tests(prompt)]

    def has_own_tests(self, name: str) -> bool:
        """Whether some test's `agent` names the prompt's profile, or it is a skill with tests."""
        prompt = self.project.find(name)
        if any(c.agent and c.is_for(prompt) for c in self.suite(self.demand(prompt).suite)):
            return True
        try:
            return bool(self._own_tests(prompt))
        except PromptkitError:
            return True  # What is wrong with them matters only if they are to be run.

    def _own_tests(self, prompt: Prompt) -> tuple[Case, ...]:
        if prompt._skill and prompt.profile not in self._of_skills:
            root, folder = self._tree.root, prompt._skill.folder
            self._fetch([posixpath.join(folder, EVALS)])
            if skill_test_files(root / folder):
                self._fetch([folder or "."])  # Their `files` may be anywhere in it.
            self._of_skills[prompt.profile] = own_tests(root, prompt).cases
        return self._of_skills.get(prompt.profile, ())

    def _suite(self, name: str) -> tuple[Case, ...]:
        folder = self._tree.root / EVALS
        return select_cases(folder, suite=name or None).cases if name or has_tests(folder) else ()

    def records(self, name: str) -> list[Record]:
        """Those that proofs of its subagents hold, and then its own."""
        return [*self._records_in_proofs.get(name, ()), *read_records(self.project.tree, name)]

    @functools.cached_property
    def _records_in_proofs(self) -> dict[str, list[Record]]:
        """In the agent's own file, these would conflict between branches that prove two prompts."""
        found: dict[str, list[Record]] = {}
        for proof in filter(None, map(self.proof, proved_names(self.project.tree))):
            for result in proof.results if proof.verdict != "accepted" else ():
                if result.agent != proof.name and result.agent in result.seen:
                    found.setdefault(result.agent, []).append(result.record)
        return found

    def proof(self, name: str) -> Proof | None:
        """None also for one that is damaged. The gate says why, if it needs that one."""
        with suppress(DamagedFile, ConflictedFile):
            return read_proof(self.project.tree, name)
        return None

    def is_covered(self, name: str, record: Record) -> bool:
        """Whether each prompt that changed since its lost tests passed has a proof of that."""
        now = record.fingerprints(name)

        def is_proved(prompt: str, since: str | None) -> bool:
            if (proof := self.proof(prompt)) is None or proof.after != now[prompt]:
                return False
            return proof.ok and since in (proof.before, *proof.earlier)

        return all(
            now.get(n, old) == old or is_proved(n, old) for n, old in record.lost_since.items()
        )

    def with_record(self, name: str, records: Sequence[Record], new: Record) -> list[Record]:
        """`new` replaces the record of its set-up, and notes the tests that were lost since."""
        others = [record for record in records if record.setup != new.setup]
        for old in (record for record in records if record.setup == new.setup):
            # Recording once more must not hide a loss.
            owed = () if self.is_covered(name, old) else old.lost
            passed = [
                test for test, count in old.tests.items() if count["passed"] == count["total"]
            ]
            lost = {t for t in (*owed, *passed) if t in new.tests and not new.tests[t]["passed"]}
            since = old.lost_since if lost.intersection(owed) else old.fingerprints(name)
            noted = attrs.evolve(new, lost=tuple(sorted(lost)), lost_since=since)
            new = noted if lost and not self.is_covered(name, noted) else new
        return [*others, new]

    def changed_since(self, record: Record, prompt: Prompt) -> list[str]:
        """What is no longer as it was when the record was made, each as a noun phrase."""
        cases, config = self.tests_for(prompt, record.suite), self.config
        if (keys := tuple(case.key for case in cases)) not in self._tests_sha256:
            code = rule_code(self._tree.root / EVALS, config)
            is_enforced = not any(case.unenforced for case in cases)
            self._tests_sha256[keys] = tests_sha256(cases, config, code) if is_enforced else ""
        has_same_tests = record.tests_sha256 == self._tests_sha256[keys]
        self._fetch(name.removesuffix(MODULE_NAMES) or "." for name in record.modules)
        had_options = record.sent_whole_tools or record.harness != DEFAULT_HARNESS
        own = record.function_file or "an MCP server"
        own += ", a module that it imports, `harness_files` or eval.yaml's tools"
        user = ", `user_model`" * any(case.user for case in cases)
        unchanged = {
            **{_ASPECTS[aspect]: False for aspect in record.differences(prompt.identity)},
            f"`rules`, `grader`{user}, `variables` or the tests": has_same_tests,
            "what is sent of the tools": had_options or prompt._tools.is_plain(),
            "the workspace": self._workspace().has_hash(record.workspace_sha256),
            "the name or description of some skill": record.listing_sha256 is None
            or record.listing_sha256 == self._listing_sha256(prompt),
            "the limits in eval.yaml": record.limits_sha256 in (None, limits_sha256(config)),
            own: record.toolbox_sha256 is None
            or record.toolbox_sha256 == self.toolbox(record.function_file).sha256,
            **{
                name: file_sha256(self._tree.root / name) == ran
                for name, ran in record.modules.items()
            },
            **{
                f"the {self._role(name)} {name}": fingerprint == self.fingerprint(name)
                for name, fingerprint in (record.subagents or {}).items()
            },
        }
        return [what for what, same in unchanged.items() if not same]

    def _role(self, name: str) -> str:
        return "skill" if self.fingerprint(name) and self.project.find(name)._skill else "subagent"

    def _listing_sha256(self, tested: Prompt) -> str:
        own = {tested._called: description(tested)} if tested._skill else {}
        return listing_sha256(self._descriptions | own)

    @functools.cached_property
    def _descriptions(self) -> dict[str, str]:
        """Of the skills that every trial is told of."""
        prompts = Roster.of(self.project).prompts.values() if self.project.adopted else ()
        skills = skills_by_name(prompts, None).items()
        return {name: description(only) for name, (only, *more) in skills if not more}

    def _toolbox(self, function_file: str | None) -> Toolbox:
        """With the agent's own files."""
        toolbox, function = self.config.toolbox, [*filter(None, [function_file])]
        # Once files are there, they may import more.
        while self._fetch(toolbox.paths(self._tree.root, *function)):
            pass
        return toolbox.with_files(self._tree.root, *function)


class Fingerprints:
    """Gives a prompt's by its name, or None if there is none or it cannot be assembled."""

    def __init__(self, project: Assembler) -> None:
        self.known: dict[str, str | None] = {}
        self._project = project

    def __call__(self, name: str) -> str | None:
        if name not in self.known:
            self.known[name] = None
            with suppress(PromptkitError):
                if self._project.has_prompt(name):
                    self.known[name] = self._project.find(name).fingerprint
        return self.known[name]


def _named(suite: str) -> str:
    return suite or "all tests"


@contextmanager
def evidence_at(root: Path, commit: str | None) -> Iterator[Evidence]:
    """As a commit has it, or with None, as git's index does."""
    # Tests and the workspace are read as folders, so they are laid out as such.
    with tempfile.TemporaryDirectory() as scratch, snapshot(root, commit) as tree:
        copy = Copy(root, Path(scratch), commit)
        copy.fetch([EVALS])
        if (tests := tests_folder(copy.root / EVALS)).is_dir():
            copy.fetch(os.path.relpath(path, copy.root) for path in dataset_paths(tests))
        try:
            yield Evidence(copy.root, Assembler(tree, budgets=False), copy.fetch)
        except PromptkitError as error:
            raise PromptkitError(*(_placed(p, copy.root, commit) for p in error.problems)) from None


def _placed(problem: Problem, copy: Path, commit: str | None) -> Problem:
    """The problem, placed in the project and not in the temporary copy."""
    if not (problem.file and Path(problem.file).is_relative_to(copy)):
        return problem
    message = f"{problem.message} ({f'in {commit:.12}' if commit else 'as it is staged'})"
    return attrs.evolve(problem, file=os.path.relpath(problem.file, copy), message=message)


def tests_sha256(cases: Sequence[Case], config: EvalConfig, code: Sequence[str]) -> str:
    """A hash of all that decides these tests' verdicts. `code` is that of the custom rules."""
    tests = sorted(case.fingerprint() for case in cases)
    setup = [sorted(config.rules), code, config.grader, sorted(config.variables.items())]
    setup += [config.user_model] if any(case.user for case in cases) else []
    return sha256(json.dumps([tests, setup]))


def limits_sha256(config: EvalConfig) -> str:
    """A hash of the caps and the shell, as far as eval.yaml sets them.

    Defaults are left out, so that a release which changes one makes no record stale.
    """
    limits = {key: config.source[key].data() for key in ("max_steps", "max_tokens", "shell")}
    return sha256(json.dumps({k: v for k, v in limits.items() if v}, sort_keys=True))
