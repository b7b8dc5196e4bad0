"""The files that a run leaves: JSON that OpenAgentsControl's tools read, and JUnit XML."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import attrs

import promptkit
from promptkit.compose.layout import RESULTS, file_name
from promptkit.compose.prompt import DEFAULT_VARIANT
from promptkit.evals.report.page import write_report
from promptkit.evals.report.standings import speaks_for_prompt
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.results.store import Store
from promptkit.files.text import visible
from promptkit.files.write import write_atomic, write_new

FORMAT_VERSION = 1
LATEST = f"{RESULTS}/latest.json"


def write_outputs(root: Path, run: Run) -> None:
    text = _dumps(results_document(run))
    write_atomic(root / LATEST, text)
    started = datetime.fromisoformat(run.started_at).astimezone()
    name = run.profile if run.variant == DEFAULT_VARIANT else f"{run.profile}-{run.variant}"
    stem = f"{RESULTS}/history/{started:%Y-%m/%d-%H%M%S}-{file_name(name)}"
    for suffix in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
        if write_new(root / f"{stem}{suffix}.json", text):
            break
    # A run without some optional packs is not the variant's result.
    if not run.without:
        _write_variant_results(root, run)
    write_report(root)


def _write_variant_results(root: Path, run: Run) -> None:
    with Store.open(root) as store:
        earlier = [past for past in store.runs(run.prompt) if speaks_for_prompt(past)]
        history = [_headline(past, store.outcomes(past.id)) for past in earlier]
    document = {
        "format_version": FORMAT_VERSION,
        **_headline(run, Counter(trial.outcome for trial in run.trials)),
        "by_category": run.by_category(),
        "tests": [
            {"id": t.test_id, "passed": t.outcome == "passed", "violations": len(t.findings)}
            for t in run.trials
        ],
        "history": history,
    }
    folder = root / RESULTS / file_name(run.profile)
    write_atomic(folder / f"{run.variant}-results.json", _dumps(document))


def results_document(run: Run) -> dict[str, Any]:
    """What latest.json holds, and `eval run --json` prints."""
    return {
        "meta": {
            "format_version": FORMAT_VERSION,
            "framework_version": promptkit.__version__,
            "timestamp": run.started_at,
            "agent": run.profile,
            "prompt_variant": run.variant,
            "model": run.model,
            "model_family": run.model_family,
            "scripted": run.scripted,
            "harness": run.harness,
            "suite": run.suite,
            "git_commit": run.git_commit,
            "prompt_sha256": run.prompt_sha256,
            "pinned": run.pinned,
            "stopped": run.stopped,
            "not_applied": run.not_applied,
        },
        "summary": {
            "total": run.planned,
            "passed": run.passed,
            "failed": run.failed,
            "errors": run.errors,
            "not_run": run.planned - len(run.trials),
            "left_out": run.left_out,
            "reused": sum(trial.reused for trial in run.trials),
            "flaky": run.flaky,
            "duration_ms": run.duration_ms,
            "pass_rate": run.pass_rate,
        },
        "cost": run.spent.cost,
        "spent": attrs.asdict(run.spent),
        "by_category": run.by_category(),
        "tests": [_test(trial) for trial in run.trials],
    }


def _test(trial: Trial) -> dict[str, Any]:
    fields = attrs.asdict(trial)
    details = fields.pop("findings")
    severities = [finding.severity for finding in trial.findings]
    named = {"id": fields.pop("test_id"), "trial": fields.pop("id"), "path": fields.pop("test")}
    return {
        **named,
        "passed": trial.outcome == "passed",
        **fields,
        "violations": {
            "total": len(details),
            "errors": severities.count("error"),
            "warnings": severities.count("warning"),
            "details": details,
        },
    }


def _headline(run: Run, outcomes: Mapping[str, int]) -> dict[str, Any]:
    passed = outcomes.get("passed", 0)
    return {
        "agent": run.profile,
        "variant": run.variant,
        "model": run.model,
        "model_family": run.model_family,
        "scripted": run.scripted,
        "suite": run.suite,
        "timestamp": run.started_at,
        "prompt_sha256": run.prompt_sha256,
        "passed": passed,
        "failed": outcomes.get("failed", 0),
        "errors": outcomes.get("error", 0),
        "total": run.planned,
        "passRate": f"{passed / (run.planned or 1):.1%}",
        "duration_ms": run.duration_ms,
    }


def _dumps(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2) + "\n"


def junit_xml(run: Run) -> bytes:
    """A test case for each trial. A run that stopped early gets one more, which is an error."""
    facts = {f"not_applied.{setting}": why for setting, why in run.not_applied.items()}
    children = [properties({"prompt_sha256": run.prompt_sha256, **facts}), *map(_case, run.trials)]
    if run.stopped:
        error = element("error", message=run.stopped)
        children.append(element("testcase", error, classname="run", name="complete"))
    name = f"{run.prompt} {run.played_by}" + " (scripted)" * run.scripted
    return junit_suite(name, children, time=run.duration_ms / 1000, timestamp=run.started_at)


def _case(trial: Trial) -> Element:
    name = trial.test_id if trial.repeat == 1 else f"{trial.test_id} [{trial.repeat}]"
    time = trial.duration_ms / 1000
    case = element("testcase", classname=trial.category, name=name, file=trial.test, time=time)
    if trial.outcome != "passed":
        tag = "failure" if trial.outcome == "failed" else "error"
        details = "\n".join([*trial.reasons, f"promptkit eval show {trial.id}"])
        case.append(element(tag, text=details, message=trial.reasons[0]))
    return case


def junit_suite(name: str, children: Sequence[Element], **attributes: object) -> bytes:
    """A document of one suite, which counts the test cases among `children`."""
    tags = Counter(inner.tag for child in children for inner in child.iter())
    counts = {"tests": tags["testcase"], "failures": tags["failure"], "errors": tags["error"]}
    top = element("testsuites", element("testsuite", *children, name=name, **counts, **attributes))
    ElementTree.indent(top)
    xml: bytes = ElementTree.tostring(top, "utf-8", xml_declaration=True)
    return xml + b"\n"


def properties(values: Mapping[str, object]) -> Element:
    return element("properties", *(element("property", name=k, value=v) for k, v in values.items()))


def element(tag: str, *children: Element, text: object = "", **attributes: object) -> Element:
    made = Element(tag, {name: _text(value) for name, value in attributes.items()})
    made.text = _text(text)
    made.extend(children)
    return made


def _text(value: object) -> str:
    """XML has no way to write control characters or these two."""
    return re.sub("[\ufffe\uffff]", "\ufffd", visible(str(value)))
