"""The trial store: one SQLite file, appended to as each trial finishes."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import attrs

from promptkit.cases.case import Case
from promptkit.compose.layout import RESULTS
from promptkit.errors import Problem, PromptkitError, listing
from promptkit.evals.results.runs import Run, Trial, build_trial, timestamp
from promptkit.evals.scoring import Grade, Score
from promptkit.evals.transcript import Transcript
from promptkit.evidence.proofs import Proof
from promptkit.files.stored import structure, too_new
from promptkit.files.tree import show_path
from promptkit.files.write import write_new

STORE = f"{RESULTS}/trials.sqlite"

# Step N brings a store from format version N to N + 1. A released step never changes.
_MIGRATIONS = (
    """
    CREATE TABLE runs (id INTEGER PRIMARY KEY, prompt TEXT, purpose TEXT, record TEXT);
    CREATE TABLE trials (
        run INTEGER REFERENCES runs, id TEXT, test TEXT, outcome TEXT, record TEXT
    );
    CREATE TABLE transcripts (
        id TEXT PRIMARY KEY, key TEXT, inputs_key TEXT, test TEXT, model TEXT, harness TEXT,
        scripted INTEGER, subagents TEXT, finished INTEGER, record TEXT
    );
    CREATE TABLE grades (id TEXT, rubric_sha256 TEXT, grader TEXT, passed INTEGER, reason TEXT);
    CREATE TABLE analyses (id INTEGER PRIMARY KEY, record TEXT);
    CREATE INDEX trials_by_run ON trials (run, outcome);
    CREATE INDEX trials_by_id ON trials (id);
    CREATE INDEX transcripts_by_inputs ON transcripts (inputs_key, test);
    CREATE INDEX grades_by_id ON grades (id)
    """,
    # The tables stay. Records gained keys, which an older promptkit must not meet.
    "",
    "CREATE TABLE series (key TEXT PRIMARY KEY, record TEXT)",
    # A rubric's grade is now kept under its grading prompt too. Each version of the transcript
    # came with a prompt of its own, and this is the hash of the second.
    """
    UPDATE grades
    SET rubric_sha256 = '82a450bf45a0e5ecd257f2ecb7171386bd3d93e1ecf502a5c14c9dcea2f0ef65 '
        || rubric_sha256
    WHERE id IN (SELECT id FROM transcripts WHERE instr(record, '"version": 2'))
    """,
    """
    CREATE TABLE proofs (id INTEGER PRIMARY KEY, prompt TEXT, judged_at TEXT, record TEXT);
    CREATE INDEX proofs_by_prompt ON proofs (prompt)
    """,
)
_BUSY_SECONDS = 60
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_DAMAGED_TRIAL = "cannot use the store: this trial's record is damaged\n  Run the test again."
_TRIAL_COLUMNS = "trials.id, test, CAST(trials.record AS BLOB)"


_Value = TypeVar("_Value")


class StoredTranscript(NamedTuple):
    """Where a transcript came from."""

    id: str
    key: str
    inputs_key: str
    test: str
    model: str
    harness: str
    scripted: bool
    subagents: dict[str, str | None]


class Size(NamedTuple):
    """How much a store holds."""

    runs: int
    analyses: int


class Store:
    """Every write is committed at once, so a killed process loses only its unfinished trials."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    @classmethod
    @contextmanager
    def open(cls, root: Path, *, create: bool = True) -> Iterator["Store"]:
        """The project's store. Without `create`, one that does not exist reads as empty."""
        path = root / STORE
        if create:
            write_new(path.with_name(".gitignore"), "*\n")
        try:
            connection = sqlite3.connect(
                path if create or path.exists() else ":memory:",
                timeout=_BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            with closing(connection):
                _migrate(connection, show_path(path))
                yield cls(connection)
        except sqlite3.DatabaseError as error:
            remedy = "Check the disk. If the file is damaged, move it away; a new one is started."
            problem = Problem(f"cannot use the store: {error}", remedy, file=show_path(path))
            raise PromptkitError(problem) from None

    def add_run(self, run: Run) -> Run:
        """The run, with the id that it was given."""
        row = (run.prompt, run.purpose, _run_record(run))
        cursor = self._db.execute(
            "INSERT INTO runs (prompt, purpose, record) VALUES (?, ?, ?)", row
        )
        return attrs.evolve(run, id=cursor.lastrowid or 0)

    def update_run(self, run: Run) -> None:
        self._db.execute("UPDATE runs SET record = ? WHERE id = ?", (_run_record(run), run.id))

    def add_trial(self, run_id: int, trial: Trial) -> None:
        row = (run_id, trial.id, trial.test, trial.outcome, json.dumps(attrs.asdict(trial)))
        self._db.execute("INSERT INTO trials VALUES (?, ?, ?, ?, ?)", row)

    def replace_trial(self, trial: Trial) -> None:
        row = (trial.outcome, json.dumps(attrs.asdict(trial)), trial.id)
        self._db.execute("UPDATE trials SET outcome = ?, record = ? WHERE id = ?", row)

    def add_transcript(self, origin: StoredTranscript, transcript: Transcript) -> None:
        """It replaces any with that id."""
        record = json.dumps(transcript.to_dict())
        row = (*origin[:-1], json.dumps(origin.subagents), transcript.error is None, record)
        self._db.execute("REPLACE INTO transcripts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def add_grade(self, trial_id: str, rubric_sha256: str, grader: str, grade: Grade) -> None:
        row = (trial_id, rubric_sha256, grader, grade.passed, grade.reason)
        self._db.execute("INSERT INTO grades VALUES (?, ?, ?, ?, ?)", row)

    def add_analysis(self, record: dict[str, Any]) -> None:
        """Keep the outcome of a comparison or an ablation."""
        self._db.execute("INSERT INTO analyses (record) VALUES (?)", (json.dumps(record),))

    def analyses(self, most: int | None = None) -> list[dict[str, Any]]:
        """All of them, or the latest `most`, oldest first."""
        query = "SELECT record FROM analyses ORDER BY id DESC LIMIT coalesce(?, -1)"
        newest_first = self._db.execute(query, (most,)).fetchall()
        return [_decoded(json.loads, record) for (record,) in reversed(newest_first)]

    def add_proof(self, proof: Proof) -> None:
        """Keep a verdict of `prove`, whether or not it passed."""
        row = (proof.name, timestamp(), json.dumps(attrs.asdict(proof)))
        self._db.execute("INSERT INTO proofs (prompt, judged_at, record) VALUES (?, ?, ?)", row)

    def proofs(self, prompt: str | None = None, most: int = -1) -> list[tuple[str, Proof]]:
        """The latest `most`, of a prompt or of all, oldest first and each with its time."""
        only, values = ("WHERE prompt = ?", (prompt, most)) if prompt else ("", (most,))
        query = f"SELECT judged_at, record FROM proofs {only} ORDER BY id DESC LIMIT ?"
        rows = self._db.execute(query, values).fetchall()
        return [(time, _decoded(_proof, record)) for time, record in reversed(rows)]

    def series(self, key: str) -> dict[str, Any] | None:
        """What was last saved about an experiment that can be resumed."""
        row = self._db.execute("SELECT record FROM series WHERE key = ?", (key,)).fetchone()
        return _decoded(json.loads, row[0]) if row else None

    def save_series(self, key: str, record: dict[str, Any]) -> None:
        self._db.execute("REPLACE INTO series VALUES (?, ?)", (key, json.dumps(record)))

    def size(self) -> Size:
        # Rows are never deleted, so the last id is the count, and finding it takes no scan.
        query = "SELECT coalesce(max(rowid), 0) FROM "
        return Size._make(self._db.execute(query + table).fetchone()[0] for table in Size._fields)

    def grades(self, trial_id: str, rubric_sha256: str) -> list[tuple[str, Grade]]:
        """Each with its grader, latest first."""
        rows = self._db.execute(
            "SELECT grader, passed, reason FROM grades WHERE id = ? AND rubric_sha256 = ?"
            " ORDER BY rowid DESC",
            (trial_id, rubric_sha256),
        )
        return [(grader, Grade(bool(passed), reason)) for grader, passed, reason in rows]

    def origins(self, inputs_key: str, test: str) -> Iterator[StoredTranscript]:
        """The finished transcripts with these inputs: the test's own, latest first, then others."""
        columns = ", ".join(StoredTranscript._fields)
        for condition in ("test = ? ORDER BY rowid DESC", "test != ?"):
            query = f"SELECT {columns} FROM transcripts WHERE inputs_key = ? AND finished AND "
            for row in self._db.execute(query + condition, (inputs_key, test)):
                origin = StoredTranscript._make(row)
                yield origin._replace(
                    scripted=bool(origin.scripted), subagents=_decoded(json.loads, row[-1])
                )

    def last_attempt(self, origin: StoredTranscript) -> Transcript | None:
        """The latest transcript with the same key and test, if that one was not finished."""
        row = self._db.execute(
            "SELECT id, finished FROM transcripts WHERE inputs_key = ? AND test = ? AND key = ?"
            " ORDER BY rowid DESC",
            (origin.inputs_key, origin.test, origin.key),
        ).fetchone()
        return self.transcript(row[0]) if row and not row[1] else None

    def transcript(self, trial_id: str) -> Transcript:
        """A damaged one reads as a transcript with an error, and is not offered for reuse again."""
        query = "SELECT CAST(record AS BLOB) FROM transcripts WHERE id = ?"
        try:
            (record,) = self._db.execute(query, (trial_id,)).fetchone()
            return Transcript.from_dict(json.loads(record))
        except _DAMAGE:
            self._db.execute("UPDATE transcripts SET finished = 0 WHERE id = ?", (trial_id,))
            return Transcript(events=(), error=_DAMAGED_TRIAL)

    def runs(self, prompt: str | None = None) -> list[Run]:
        """All runs, or a prompt's, oldest first and without their trials."""
        query = "SELECT id, record FROM runs WHERE prompt = coalesce(?, prompt) ORDER BY id"
        return [_run(*row) for row in self._db.execute(query, (prompt,))]

    def run(self, run_id: int) -> Run:
        """Without its trials."""
        query = "SELECT id, record FROM runs WHERE id = ?"
        return _run(*self._db.execute(query, (run_id,)).fetchone())

    def recent_runs(self, most: int) -> list[Run]:
        """Newest first, and without their trials."""
        query = "SELECT id, record FROM runs ORDER BY id DESC LIMIT ?"
        return [_run(*row) for row in self._db.execute(query, (most,))]

    def trials(self, run_id: int) -> list[Trial]:
        rows = self._db.execute(
            f"SELECT {_TRIAL_COLUMNS} FROM trials WHERE run = ? ORDER BY rowid", (run_id,)
        )
        return [_trial(*row) for row in rows]

    def outcomes(self, run_id: int) -> dict[str, int]:
        query = "SELECT outcome, count(*) FROM trials WHERE run = ? GROUP BY outcome"
        return dict(self._db.execute(query, (run_id,)).fetchall())

    def recent_trials(self, most: int) -> list[tuple[Run, Trial]]:
        return self._trials_with_runs("ORDER BY trials.rowid DESC LIMIT ?", most)

    def first_scored(self, trial_id: str) -> tuple[Run, Trial] | None:
        """The trial in the run that played it."""
        condition = "WHERE trials.id = ? ORDER BY trials.rowid LIMIT 1"
        return next(iter(self._trials_with_runs(condition, trial_id)), None)

    def find_trial(self, start: str) -> tuple[Run, Trial]:
        """The trial whose id starts so, as it was last scored."""
        condition = "WHERE trials.id BETWEEN ? AND ? ORDER BY trials.rowid LIMIT 1000"
        start = start.lower().encode(errors="replace").decode()
        found = {t.id: (run, t) for run, t in self._trials_with_runs(condition, start, start + "~")}
        if len(found) == 1:
            return found.popitem()[1]
        message = f"{start!r} could be {listing(found)}" if found else f"no trial {start!r}"
        raise PromptkitError(Problem(message, "`promptkit eval show` lists the recent ones."))

    def tests_not_passed(self, prompt: str) -> set[str]:
        """The tests with a failure or an error in the last run of this prompt that had them."""
        rows = self._db.execute(
            "SELECT test, min(outcome = 'passed') FROM trials JOIN runs ON runs.id = run"
            " WHERE prompt = ? AND purpose IN ('run', 'rescore') GROUP BY run, test ORDER BY run",
            (prompt,),
        )
        return {test for test, passed in dict(rows.fetchall()).items() if not passed}

    def _trials_with_runs(self, clause: str, *values: object) -> list[tuple[Run, Trial]]:
        query = f"SELECT run, runs.record, {_TRIAL_COLUMNS} FROM trials JOIN runs ON runs.id = run "
        return [
            (_run(*row[:2]), _trial(*row[2:])) for row in self._db.execute(query + clause, values)
        ]


def _migrate(connection: sqlite3.Connection, file: str) -> None:
    def version() -> int:
        return int(connection.execute("PRAGMA user_version").fetchone()[0])

    if version() > len(_MIGRATIONS):
        raise too_new(f"has format version {version()}", len(_MIGRATIONS), file)
    connection.execute("PRAGMA synchronous = NORMAL")
    if version() == len(_MIGRATIONS):
        return
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("BEGIN IMMEDIATE")
    # Asked again, now that no other process can be migrating.
    for step in _MIGRATIONS[version() :]:
        for statement in step.split(";"):
            connection.execute(statement)
    connection.execute(f"PRAGMA user_version = {len(_MIGRATIONS)}")
    connection.execute("COMMIT")


def _run_record(run: Run) -> str:
    return json.dumps(attrs.asdict(run, filter=lambda field, _: field.name not in ("id", "trials")))


def _decoded(decode: Callable[[str], _Value], record: str) -> _Value:
    try:
        return decode(record)
    except _DAMAGE:
        raise sqlite3.DatabaseError("a record is damaged") from None


def _run(run_id: int, record: str) -> Run:
    return _decoded(lambda text: structure(json.loads(text) | {"id": run_id}, Run), record)


def _proof(record: str) -> Proof:
    return structure(json.loads(record), Proof)


def _trial(trial_id: str, test: str, record: bytes) -> Trial:
    """A damaged one reads as an error, so that it does not hide the others."""
    try:
        return structure(json.loads(record), Trial)
    except _DAMAGE:
        case = Case(id=test, key=test, file=test, turns=())
        score = Score("error", error=_DAMAGED_TRIAL)
        return build_trial(trial_id, case, Transcript(events=()), score, model="unknown")
