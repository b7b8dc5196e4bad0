"""`pytest --promptkit`: the pin check and each eval test as pytest items."""

import functools
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, cast

import pytest

from promptkit.cases.layout import files_below, is_test, tests_folder
from promptkit.compose.assembly import open_project
from promptkit.compose.layout import EVALS
from promptkit.errors import PromptkitError
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.runner.execute import Observer
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.options import RunOptions
from promptkit.evals.runner.plan import Plan, make_plan
from promptkit.evals.runner.run import run_plan
from promptkit.project import Project

_NOTES = pytest.StashKey[list[str]]()
_OPTIONS = ("root", "model", "base_url", "harness", "suite", "repeat", "reuse")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "promptkit: the pin check, or an eval test")
    config.stash[_NOTES] = []


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session):
        report.result.append(Checks.from_parent(collector, name="promptkit", nodeid="promptkit"))
    return report


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if notes := config.stash[_NOTES]:
        terminalreporter.section("promptkit")
        terminalreporter.line("\n".join(dict.fromkeys(notes)))


class Checks(pytest.Collector):
    """The pin check, and the tests of each profile that was asked for."""

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        self.add_marker("promptkit")
        given = {name: self.config.getoption(f"promptkit_{name}") for name in _OPTIONS}
        options = cast(RunOptions, given)
        try:
            root = open_project(options["root"]).root
        except PromptkitError as error:
            raise self.CollectError(str(error)) from None
        yield PinCheck.from_parent(self, name="pins", root=root)
        profiles = self.config.getoption("promptkit_profile")
        if profiles or options["suite"] or _has_tests(root):
            for profile in dict.fromkeys(profiles or [None]):
                yield ProfileTests.from_parent(
                    self, name=profile or "evals", profile=profile, options=options | {"root": root}
                )


class ProfileTests(pytest.Collector):
    """One prompt's tests. The first that is reached runs all that are selected, as one run."""

    def __init__(self, *, profile: str | None, options: RunOptions, **node: Any) -> None:
        super().__init__(**node)
        self._profile = profile
        self._options = options
        self._unplanned: PromptkitError | None = None

    def collect(self) -> Iterator[pytest.Item]:
        try:
            keys = [case.key for case in self._plan(None).cases]
        except PromptkitError as error:
            # As a failing item, since an error in collection would stop the user's other tests.
            self._unplanned, keys = error, ["plan"]
        return (EvalTest.from_parent(self, name=key) for key in keys)

    def failures_of(self, key: str) -> list[str]:
        """Why the test did not pass. Empty if the run was finished, and all its trials passed."""
        if self._unplanned:
            return [str(self._unplanned)]
        # An xdist worker collects every item and is handed only some.
        return (self._run({key}) if hasattr(self.config, "workerinput") else self._selected)[key]

    @functools.cached_property
    def _selected(self) -> dict[str, list[str]]:
        return self._run({item.name for item in self.session.items if item.parent is self})

    def _run(self, keys: set[str]) -> dict[str, list[str]]:
        try:
            plan = self._plan(keys)
            run = run_plan(plan, Observer(), rescore=False)
        except PromptkitError as error:
            return {key: [str(error)] for key in keys}
        notes = self.config.stash[_NOTES]
        notes += (f"warning: {warning}" for warning in plan.warnings)
        notes += (f"not applied: {key} ({why})" for key, why in run.not_applied.items())
        notes.append(run.headline)
        trials = run.by_test()
        return {key: _failures(run, trials.get(key, [])) for key in keys}

    def _plan(self, keys: set[str] | None) -> Plan:
        project = open_project(self._options["root"])
        return make_plan(project, [Arm(project.find(self._profile))], self._options, only=keys)


class _Item(pytest.Item):
    def reportinfo(self) -> tuple[Path, None, str]:
        return self.config.rootpath, None, self.nodeid


class PinCheck(_Item):
    """`promptkit pin verify`."""

    def __init__(self, *, root: Path, **node: Any) -> None:
        super().__init__(**node)
        self._root = root

    def runtest(self) -> None:
        try:
            result = Project.open(self._root).verify()
            failure = None if result.ok else str(result)
        except PromptkitError as error:
            failure = str(error)
        if failure:
            pytest.fail(failure, pytrace=False)


class EvalTest(_Item):
    """One test. It passes only if the run was finished, and each of its trials passed."""

    def runtest(self) -> None:
        if reasons := cast(ProfileTests, self.parent).failures_of(self.name):
            pytest.fail("\n".join(reasons), pytrace=False)


def _failures(run: Run, trials: list[Trial]) -> list[str]:
    reasons = [str(trial) for trial in trials if trial.outcome != "passed"]
    if run.stopped or not trials:
        reasons.append(f"the run stopped early: {run.stopped or 'this test is gone'}")
    return reasons


def _has_tests(root: Path) -> bool:
    folder = tests_folder(root / EVALS)
    return folder.is_dir() and any(map(is_test, files_below(folder)))
