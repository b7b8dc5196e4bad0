"""promptkit's pytest plugin.

pytest imports this in every session, so it stands outside the package and loads none of it
without `--promptkit`.
"""

from typing import Any

import pytest

_OPTIONS = {
    "root": "The project's folder. By default, it is looked for from the current one.",
    "model": "provider/model, or script/FILE.",
    "base-url": "An OpenAI-style server.",
    "harness": "As for `promptkit eval run`.",
    "suite": "Only this suite.",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("promptkit").addoption
    add("--promptkit", action="store_true", help="Also check the pins, and run the eval tests.")
    add(
        "--promptkit-profile", action="append", metavar="NAME", help="Else the default. Repeatable."
    )
    for name, about in _OPTIONS.items():
        add(f"--promptkit-{name}", metavar="VALUE", help=about)
    add("--promptkit-repeat", type=int, metavar="N", help="Trials of each test.")
    add("--promptkit-reuse", action="store_true", help="Use stored transcripts.")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--promptkit"):
        config.pluginmanager.import_plugin("promptkit.pytest_items")


def pytest_exception_interact(call: pytest.CallInfo[Any], report: pytest.TestReport) -> None:
    """Show all of the result in `assert result.ok, result`, which pytest cuts at 240 characters."""
    if call.excinfo and call.excinfo.errisinstance(AssertionError):
        for name, value in call.excinfo.traceback[-1].locals.items():
            is_result = str(type(value).__module__).startswith("promptkit.") and name.isidentifier()
            if is_result and "__str__" in vars(type(value)) and not getattr(value, "ok", True):
                report.sections.append((f"promptkit: {name}", str(value)))
