"""`pytest --promptkit`: the pin check and each eval test as pytest items."""

import functools
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import pytest

from promptkit.cases.case import Case
from promptkit.cases.layout import files_below, is_test, tests_folder
from promptkit.compose.assembly import open_project
from promptkit.compose.layout import EVALS, find_root
from promptkit.errors import PromptkitError
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.options import Observer, RunArguments, resolve_options
from promptkit.evals.runner.plan import Plan, make_plan
from promptkit.evals.runner.run import run_plan
from promptkit.evals.runner.schedule import with_reusable
from promptkit.project import Project

_NOTES = pytest.StashKey[list[str]]()
_WANTED = pytest.StashKey[list[str]]()
_TOP, _PINS, _DEFAULT_PROFILE, _PLAN = "promptkit", "pins", "evals", "plan"
_OPTIONS = ("root", "model", "base_url", "harness", "suite", "repeat", "reuse")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "promptkit: the pin check, or an eval test")
    config.stash[_NOTES] = []


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    """Take promptkit's ids out of the arguments, where pytest would look for a file."""
    config, given = session.config, session.config.args
    ids = {argument: _own_id(config, argument) for argument in given}
    paths = [argument for argument in given if not ids[argument]]
    wants_all = config.args_source != config.ArgsSource.ARGS or _hold_the_evals(config, paths)
    config.stash[_WANTED] = [*filter(None, ids.values()), *[_TOP] * wants_all]
    if not config.stash[_WANTED]:
        config.stash[_NOTES].append(f"No pin check or eval test was named. For all, add {_TOP}::")
    config.args = paths
    try:
        return (yield)
    finally:
        config.args = given


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session) and collector.config.stash.get(_WANTED, None):
        report.result.append(Checks.from_parent(collector, name=_TOP, nodeid=_TOP))
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    """Refuse an id that names nothing, and let `--deselect case-1` leave case-10 alone."""
    config, ours = session.config, [item for item in items if isinstance(item, _Item)]
    has_failed = session.testsfailed or any(item.name == _PLAN for item in ours)
    for wanted in config.stash.get(_WANTED, []):
        if not (has_failed or any(_is_within(item.nodeid, wanted) for item in ours)):
            raise pytest.UsageError(f"not found: {wanted}")
    dropped: set[pytest.Item] = set()
    for argument in [*(config.getoption("deselect") or ())]:
        unwanted = _own_id(config, argument)
        if named := {item for item in ours if unwanted and _is_within(item.nodeid, unwanted)}:
            config.option.deselect.remove(argument)
            dropped |= named
    if dropped:
        config.hook.pytest_deselected(items=[item for item in items if item in dropped])
        items[:] = [item for item in items if item not in dropped]


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if notes := config.stash[_NOTES]:
        terminalreporter.section("promptkit")
        terminalreporter.line("\n".join(dict.fromkeys(notes)))


class Checks(pytest.Collector):
    """The pin check, and the tests of each profile that was asked for."""

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        self.add_marker("promptkit")
        given = {name: self.config.getoption(f"promptkit_{name}") for name in _OPTIONS}
        options = cast(RunArguments, given)
        try:
            root = open_project(options["root"]).root
        except PromptkitError as error:
            raise self.CollectError(str(error)) from None
        yield from _wanted([PinCheck.from_parent(self, name=_PINS, root=root)])
        for name, profile in self._profiles(bool(options["suite"]) or _has_tests(root)).items():
            yield ProfileTests.from_parent(
                self, name=name, profile=profile, options=options | {"root": root}
            )

    def _profiles(self, has_tests: bool) -> dict[str, str | None]:
        """By the name in their ids. None is the default profile."""
        given = {name: name for name in self.config.getoption("promptkit_profile") or ()}
        profiles: dict[str, str | None] = {}
        for wanted in self.config.stash[_WANTED]:
            if wanted == _TOP:
                profiles |= given or ({_DEFAULT_PROFILE: None} if has_tests else {})
            elif (name := wanted.split("::")[1]) != _PINS or name in given:
                profiles[name] = given.get(name) if name == _DEFAULT_PROFILE else name
        return profiles


class ProfileTests(pytest.Collector):
    """One prompt's tests. The first that is reached runs all that are selected, as one run."""

    def __init__(self, *, profile: str | None, options: RunArguments, **node: Any) -> None:
        super().__init__(**node)
        self._profile = profile
        self._options = options
        self._unplanned: PromptkitError | None = None

    def collect(self) -> Iterator[pytest.Item]:
        try:
            cases = self._plan(None).cases
        except PromptkitError as error:
            # As a failing item, since an error in collection would stop the user's other tests.
            self._unplanned = error
            return iter([EvalTest.from_parent(self, name=_PLAN, key=_PLAN)])
        return _wanted(EvalTest.from_parent(self, name=_name(case), key=case.key) for case in cases)

    def failures_of(self, key: str) -> list[str]:
        """Why the test did not pass. Empty if the run was finished, and all its trials passed."""
        if self._unplanned:
            return [str(self._unplanned)]
        # An xdist worker collects every item and is handed only some.
        return (self._run({key}) if hasattr(self.config, "workerinput") else self._selected)[key]

    @functools.cached_property
    def _selected(self) -> dict[str, list[str]]:
        own = (cast(EvalTest, item) for item in self.session.items if item.parent is self)
        return self._run({item.key for item in own})

    def _run(self, keys: set[str]) -> dict[str, list[str]]:
        try:
            plan = self._plan(keys)
            run = run_plan(with_reusable(plan), Observer())
        except PromptkitError as error:
            return {key: [str(error)] for key in keys}
        notes = self.config.stash[_NOTES]
        notes += (f"warning: {warning}" for warning in plan.warnings)
        notes += (f"not applied: {key} ({why})" for key, why in run.not_applied.items())
        notes.append(run.headline)
        trials = run.by_test()
        return {key: _failures(run, trials.get(key, [])) for key in keys}

    def _plan(self, keys: set[str] | None) -> Plan:
        options = resolve_options(self._options)
        return make_plan(options, [Arm(options.project.find(self._profile))], only=keys)


class _Item(pytest.Item):
    def __init__(self, **node: Any) -> None:
        super().__init__(**node)
        self.extra_keyword_matches.add(self.nodeid)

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

    def __init__(self, *, key: str, **node: Any) -> None:
        super().__init__(**node)
        self.key = key

    def runtest(self) -> None:
        if reasons := cast(ProfileTests, self.parent).failures_of(self.key):
            pytest.fail("\n".join(reasons), pytrace=False)


def _name(case: Case) -> str:
    """A row's id stands in brackets, as a parameter does: `-k` takes no `#`."""
    return f"{case.key.removesuffix(f'#{case.row.id}')}[{case.row.id}]" if case.row else case.key


def _own_id(config: pytest.Config, argument: str) -> str | None:
    """The id of ours that an argument is. Below its root folder, pytest prints `../promptkit`."""
    path, separator, names = argument.partition("::")
    place = Path(os.path.normpath(config.invocation_params.dir / path))
    is_ours = path == _TOP or place == config.rootpath / _TOP
    if is_ours and (separator or not place.exists()):
        return f"{_TOP}::{names}" if names else _TOP
    return None


def _hold_the_evals(config: pytest.Config, paths: list[str]) -> bool:
    """Whether one of the paths is the project's folder, as in `pytest .`, or its evals/."""
    with suppress(PromptkitError):
        evals = find_root(config.getoption("promptkit_root")) / EVALS
        return any(evals.is_relative_to(Path(path).resolve()) for path in paths)
    return False


def _is_within(item: str, group: str) -> bool:
    return item == group or item.startswith((f"{group}::", f"{group}[", f"{group.rstrip('/')}/"))


def _wanted(items: Iterable[pytest.Item]) -> Iterator[pytest.Item]:
    return (i for i in items if any(_is_within(i.nodeid, w) for w in i.config.stash[_WANTED]))


def _failures(run: Run, trials: list[Trial]) -> list[str]:
    reasons = [str(trial) for trial in trials if trial.outcome != "passed"]
    if run.stopped or not trials:
        reasons.append(f"the run stopped early: {run.stopped or 'this test is gone'}")
    return reasons


def _has_tests(root: Path) -> bool:
    folder = tests_folder(root / EVALS)
    return folder.is_dir() and any(map(is_test, files_below(folder)))
