"""The dashboard: static HTML, CSS and JavaScript, joined around one block of JSON."""

import base64
import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from promptkit.compose.layout import RESULTS
from promptkit.evals.report.pin_changes import MOST_CHANGES
from promptkit.evals.report.proofs import MOST_PROOFS
from promptkit.evals.report.standings import MOST_RUNS, MOST_TRIALS
from promptkit.evals.report.summary import MOST_ANALYSES, Report, summarise
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.results.store import Store
from promptkit.evals.transcript import ChangedFile, Message, ToolCall, Transcript
from promptkit.files.text import both_ends
from promptkit.files.write import write_atomic

PAGE = f"{RESULTS}/index.html"

_STYLES = ("page.css", "charts.css", "analyses.css", "dialog.css")
# They share one scope, and each uses only those before it.
_SCRIPTS = (
    *("data.js", "format.js", "address.js", "dom.js", "parts.js", "charts.js", "search.js"),
    *("changes.js", "tests.js", "overview.js", "analyses.js", "runs.js", "trials.js"),
    *("proofs.js", "transcript.js", "dialog.js", "main.js"),
)

MOST_TRANSCRIPT_BYTES = 6_000_000
MOST_EARLIER_TRANSCRIPTS = 3_000
MOST_CHARACTERS = 8_000
_MOST_IN_A_FINDING = 500
_MOST_FINDINGS = 50
_MOST_FLIPS = 200

# What is cut from a text had to be read first, so it counts towards the limit too, at a discount.
_CUT_CHARACTERS_PER_BYTE = 10


def write_report(root: Path) -> Path:
    """Write the project's dashboard from its store, and return the path of the page."""
    with Store.open(root) as store:
        report = summarise(root, store, keep_traces=True)
        data = report.to_dict() | {
            "project": root.resolve().name,
            "written_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "trials": _pack_trials(report),
            "transcripts": _pack_transcripts(store, report),
            "analyses": list(map(_with_fewer_flips, report.analyses)),
            "limits": {
                "runs": MOST_RUNS,
                "trials": MOST_TRIALS,
                "analyses": MOST_ANALYSES,
                "proofs": MOST_PROOFS,
                "changes": MOST_CHANGES,
                "earlier_transcripts": MOST_EARLIER_TRANSCRIPTS,
                "transcript_bytes": MOST_TRANSCRIPT_BYTES,
            },
        }
    write_atomic(root / PAGE, _page(data))
    return root / PAGE


def _page(data: object) -> str:
    style, script = _joined(_STYLES), _joined(_SCRIPTS)
    policy = (
        f"default-src 'none'; style-src {_source(style)}; script-src {_source(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    # Without a "<", no text can close the block or open a comment in it.
    block = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    template = Template(_joined(["page.html"]))
    return template.substitute(policy=policy, style=style, script=script, data=block)


def _joined(names: Iterable[str]) -> str:
    folder = resources.files(__package__) / "assets"
    return "\n".join((folder / name).read_text("utf-8") for name in names)


def _source(inline: str) -> str:
    """How a Content-Security-Policy names exactly this text."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


def _with_fewer_flips(analysis: dict[str, Any]) -> dict[str, Any]:
    def shorter(row: dict[str, Any]) -> dict[str, Any]:
        flips = row["flipped"]
        sides = [side | {"flipped": side["flipped"][:_MOST_FLIPS]} for side in row["sides"]]
        kept = flips and flips[:_MOST_FLIPS]
        return row | {"flipped": kept, "flips": len(flips or ()), "sides": sides}

    return analysis | {"rows": list(map(shorter, analysis["rows"]))}


def _pack_trials(report: Report) -> dict[str, Any]:
    """A row for each trial, which gives its test and findings as places in shared lists."""
    tests: dict[str, int] = {}
    findings: dict[tuple[object, ...], int] = {}

    counted = {(run.id, t.id, t.test) for run in report.counted.values() for t in run.trials}

    def row(run: Run, trial: Trial) -> tuple[object, ...]:
        return (
            run.id,
            trial.id,
            tests.setdefault(trial.test or trial.test_id, len(tests)),
            trial.repeat,
            trial.outcome,
            trial.duration_ms,
            trial.tokens,
            int(trial.reused),
            int((run.id, trial.id, trial.test) not in counted),
            [findings.setdefault(finding, len(findings)) for finding in _findings(trial)],
        )

    rows = [row(run, trial) for run in report.runs for trial in run.trials]
    return {"rows": rows, "tests": list(tests), "findings": list(findings)}


def _pack_transcripts(store: Store, report: Report) -> dict[str, str]:
    """By trial id, as many as fit: the newest run's, then the others'.

    Both sides of flipped tests come first, then what fails now, then what else did not pass.

    Each is JSON of its own, which the page parses only when it is opened.
    """
    newest_first = [run.trials for run in reversed(report.runs)]
    carried = {trial.id for trials in newest_first for trial in trials}
    flipped = [trial_id for trial_id in _flipped_trials(report) if trial_id in carried]
    latest = _failures_first(itertools.chain(*newest_first[:1]))
    if report.runs and report.runs[-1].purpose in ("compare", "ablate"):
        latest = flipped[: 2 * _MOST_FLIPS] + latest
    failing = [test.trial for test in report.failing]
    others = [*flipped, *failing, *_failures_first(itertools.chain(*newest_first[1:]))]
    taken = set(latest)
    earlier = [each for each in dict.fromkeys(others) if each not in taken]
    packed = {}
    room = MOST_TRANSCRIPT_BYTES
    for trial_id in dict.fromkeys(latest + earlier[:MOST_EARLIER_TRANSCRIPTS]):
        excerpt = _Excerpt(store.transcript(trial_id))
        room -= len(excerpt.json) + excerpt.cut // _CUT_CHARACTERS_PER_BYTE
        if room < 0:
            break
        packed[trial_id] = excerpt.json
    return packed


def _flipped_trials(report: Report) -> Iterator[str]:
    for analysis in reversed(report.analyses):
        for row in reversed(analysis["rows"]):
            for flip in (row["flipped"] or ())[:_MOST_FLIPS]:
                yield from (flip["baseline_trial"], flip["candidate_trial"])


def _failures_first(trials: Iterable[Trial]) -> list[str]:
    ordered = sorted(trials, key=lambda trial: trial.outcome == "passed")
    return list(dict.fromkeys(trial.id for trial in ordered))


class _Excerpt:
    """What a reader needs of a transcript, with the middle of each long text cut out."""

    def __init__(self, transcript: Transcript) -> None:
        self.cut = 0
        history = transcript.history  # The page knows it by its negative indexes.
        events = [
            {"index": index, "nested": event.parent is not None, **self._event(event)}
            for index, event in enumerate((*history, *transcript.events), -len(history))
            if isinstance(event, Message | ToolCall)
        ]
        files = [self._file(file) for file in transcript.changed_files or ()]
        shown: dict[str, object] = {"events": events, "files": files}
        if transcript.failure:
            shown["failure"] = self._text(transcript.failure)
        if transcript.state is not None:
            shown["state"] = self._text(transcript.state)
        if result := transcript.verification:
            output = self._text(result.output)
            shown["verify"] = {
                "exit": result.exit_code,
                "text": output,
                "restored": result.restored,
            }
        self.json = json.dumps(shown, separators=(",", ":"))

    def _event(self, event: Message | ToolCall) -> dict[str, object]:
        if isinstance(event, Message):
            by = {"simulated": True} if event.simulated else {}
            return {"role": event.role, **by, "text": self._text(event.text)}
        return {
            "tool": event.tool,
            "arguments": [(name, self._text(value)) for name, value in event.arguments.items()],
            "status": event.status,
            "exit": event.exit_code,
            "permission": event.permission,
            "ms": event.duration_ms,
            "text": self._text(event.output),
        }

    def _file(self, file: ChangedFile) -> dict[str, object]:
        change = "deleted" if file.text is None else "created" if file.created else "changed"
        text = self._text(file.text or "")
        return {"path": file.path, "change": change, "text": text, "truncated": file.truncated}

    def _text(self, value: object) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        self.cut += max(0, len(text) - MOST_CHARACTERS)
        return _shorten(text, MOST_CHARACTERS)


def _findings(trial: Trial) -> Iterator[tuple[object, ...]]:
    """Weight, type, rule, message, event and doubt of each, the decisive ones first."""
    if trial.error:
        yield "error", "", "", _shorten(trial.error, _MOST_IN_A_FINDING), None, False
    for finding in sorted(trial.findings, key=lambda f: not f.decisive)[:_MOST_FINDINGS]:
        weight = "failed" if finding.decisive else "expected" if finding.expected else "note"
        message = _shorten(finding.message, _MOST_IN_A_FINDING)
        yield weight, finding.type, finding.rule, message, finding.event, finding.unsure
    if (more := len(trial.findings) - _MOST_FINDINGS) > 0:
        yield "note", "", "", f"{more:,} more left out of this page", None, False


def _shorten(text: str, most: int) -> str:
    return both_ends(text, most, "left out of this page")
