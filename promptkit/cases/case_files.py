"""The test file format, and the assertions in one that contradict each other."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import attrs

from promptkit.cases import checks
from promptkit.cases.approval import read_approval
from promptkit.cases.behavior import (
    BEHAVIOR_KEYS,
    read_behavior,
    read_expected_checks,
    read_expected_rules,
    read_typed_entries,
)
from promptkit.cases.case import DEFAULT_CATEGORY, Case, Turn
from promptkit.cases.cells import (
    columns_used,
    empty_cells,
    fields_with_columns,
    filled,
    is_data,
    unfilled_columns,
    untyped_cells,
)
from promptkit.cases.checks import Check, LoadsContext
from promptkit.cases.datasets import Row, read_rows
from promptkit.cases.exact import read_answer, read_verify
from promptkit.cases.layout import files_below, is_test
from promptkit.cases.rules import BEHAVIOR, read_expected_violations
from promptkit.cases.tool_results import read_tool_results
from promptkit.cases.values import (
    METADATA,
    REMARKS,
    clean_path,
    one_or_more,
    read_assertions,
    read_paths,
    read_word,
    remedy_for_key,
    warn_unenforced,
)
from promptkit.errors import Problem, PromptkitError, gather, nearest, raise_errors
from promptkit.files.fields import Field
from promptkit.files.tree import read_text
from promptkit.tools import TASK

_ASSERTING = (
    *("behavior", "answer", "verify", "expectedViolations", "rubric"),
    *("expected", "assertions", "expectations"),
)
_KEYS = (
    *("id", "name", "description", "category", "tags", METADATA),
    *("prompt", "prompts", "dataset", "approvalStrategy", "toolResults"),
    *("agent", "model", "timeout"),
    *_ASSERTING,
)
_TURN_KEYS = ("text", "delayMs", "expectContext", "contextFile")

_RULE_BEHIND: dict[type[checks.Check], str] = {
    checks.AsksApproval: "approval-gate",
    checks.UsesDedicatedTools: "tool-usage",
}


def read_cases(path: Path, key: str) -> list[Case]:
    """The test in a file, or one for each row of its `dataset`."""
    document = Field.parse(read_text(path), str(path))
    if not (dataset := _dataset_of(document, path)):
        return [_read_checked(document, key)]
    if not (columns := columns_used(document)):
        document["dataset"].complain(
            "the test uses none of its columns", 'Write one as "{{ question }}".'
        )
    raise_errors(document.problems)
    rows, warnings = read_rows(dataset, columns)
    raise_errors(unfilled_columns(document, rows[0]))
    templates = fields_with_columns(document)
    asserting = [field for field in templates if _is_assertion(field)]
    raise_errors(problem for row in rows for problem in empty_cells(asserting, row))
    first, *rest = gather(lambda row: _read_row(document, templates, key, row), rows)
    if rest and all(case.inputs() == first.inputs() for case in rest):
        message = "every row is the same conversation, and a comparison counts each as a test"
        remedy = 'Use a column in the prompt, as in "{{ question }}".'
        warnings.append(document["dataset"].problem(message, remedy, "warning"))
    return [attrs.evolve(first, warnings=(*first.warnings, *warnings)), *rest]


def dataset_paths(tests: Path) -> Iterator[Path]:
    """The data sets that the tests below this folder name. A bad test is passed over."""
    for path in (tests / key for key in files_below(tests) if is_test(key)):
        with suppress(PromptkitError):
            text = read_text(path)
            if "dataset" in text and (found := _dataset_of(Field.parse(text, str(path)), path)):
                yield found


def read_case(text: str, file: str, key: str) -> Case:
    """The one test in `text`, which has no `dataset`."""
    document = Field.parse(text, file)
    if read_word(document["dataset"]):
        document["dataset"].complain("needs a file to start from", "Save the test, and load that.")
    return _read_checked(document, key)


def _dataset_of(document: Field, test: Path) -> Path | None:
    name = read_word(document["dataset"])
    return test.parent / clean_path(name) if name else None


def _is_assertion(field: Field) -> bool:
    return field.key.startswith(_ASSERTING) and field.key.rpartition(".")[2] not in REMARKS


def _read_row(document: Field, templates: Sequence[Field], key: str, row: Row) -> Case:
    """A problem that the row's cells cause is placed on the row's line."""

    def placed(problem: Problem) -> Problem:
        is_the_cells = problem.key and any(t.key.startswith(problem.key) for t in templates)
        return attrs.evolve(problem, file=row.file, line=row.line) if is_the_cells else problem

    try:
        case = _read_checked(filled(document, row), key, [field.key for field in templates])
    except PromptkitError as error:
        raise PromptkitError(*map(placed, error.problems)) from None
    stated = (
        attrs.evolve(check, untyped=untyped_cells(templates, row))
        if isinstance(check, checks.AnswerJson)
        else check
        for check in case.checks
    )
    return attrs.evolve(
        case,
        id=f"{case.id}#{row.id}",
        key=f"{key}#{row.id}",
        checks=tuple(stated),
        row=row,
        warnings=tuple(map(placed, case.warnings)),
    )


def _read_checked(document: Field, key: str, cells: Sequence[str] = ()) -> Case:
    """The test with its warnings on it. `cells` are the keys that a data set has filled.

    Raises with all its errors. The warnings come along, since a misspelt key is often the cause.
    """
    if document["test_cases"]:
        remedy = "Give each test a file of its own, with a `prompt` and a `behavior`."
        raise PromptkitError(document["test_cases"].problem("a file holds one test", remedy))
    _warn_of_unknown_keys(document)
    _warn_of_lost_values(document, tuple(cells))
    case = _read(document, key)
    problems = document.problems
    if not _has_error(problems) and not _asserts_something(case):
        document.complain(
            "asserts nothing, so it could never fail",
            "This rule only warns: add `severity: warning`."
            if any(not entry.can_fail for entry in case.expected_violations)
            else "Add an expectation, such as `behavior: {mustContain: [TEXT]}`, or a `rubric`.",
        )
    problems.extend(_contradictions(case))
    problems.sort(key=lambda problem: problem.line or 0)
    if _has_error(problems):
        raise PromptkitError(*problems)
    return attrs.evolve(case, warnings=tuple(problems)) if problems else case


def _read(document: Field, key: str) -> Case:
    identifier = read_word(document["id"]) or PurePosixPath(key).stem
    turns = _turn_fields(document)
    expected_violations = (
        *read_expected_violations(document["expectedViolations"]),
        *read_expected_rules(document["expected"]),
    )
    return Case(
        id=identifier,
        key=key,
        file=document.file,
        name=read_word(document["name"]) or identifier,
        description=read_word(document["description"]) or "",
        category=read_word(document["category"]) or DEFAULT_CATEGORY,
        tags=_read_tags(document["tags"]),
        turns=tuple(_read_turn(turn, number) for number, turn in enumerate(turns)),
        approval=read_approval(document["approvalStrategy"]),
        tool_results=read_tool_results(document["toolResults"]),
        agent=read_word(document["agent"]),
        model=read_word(document["model"]),
        timeout_ms=document["timeout"].integer(least=1),
        checks=_without_repeats(_read_checks(document, turns)),
        expected_violations=tuple(dict.fromkeys(expected_violations)),
        rubric=read_word(document["rubric"]),
    )


def _warn_of_unknown_keys(document: Field) -> None:
    for key, field in document.entries().items():
        if key == "attachments":
            warn_unenforced(field, "nothing is attached", "Put the files in the workspace.")
        elif key in BEHAVIOR_KEYS and key not in _KEYS:
            warn_unenforced(
                field, "is not checked at the top level", "Indent it under `behavior:`."
            )
        elif _is_lost_dataset(document, key):
            remedy = "Name the file as `dataset: questions.csv`."
            warn_unenforced(field, "fills none of the test's {{ columns }}", remedy)
        elif key not in _KEYS and key not in REMARKS:
            warn_unenforced(field, "unknown key", remedy_for_key(key, (*_KEYS, *BEHAVIOR_KEYS)))


def _is_lost_dataset(document: Field, key: str) -> bool:
    """Whether the key is a misspelt or empty `dataset`, so that placeholders stay as they are."""
    return bool(
        (key == "dataset" or (key not in _KEYS and nearest(key, ["dataset"], cutoff=0.7)))
        and not read_word(document["dataset"])
        and columns_used(document)
    )


def _warn_of_lost_values(document: Field, cells: tuple[str, ...]) -> None:
    remedy = "Put NULL, ~ or text that starts with # in quotes. If nothing is meant, remove it."
    for field in (null for key in _ASSERTING for null in document[key].nulls()):
        is_json = "answer.json" in field.key and not field.key.endswith((".json", ".jsonSchema"))
        is_argument = field.key.startswith(cells) and is_data(field.key)
        if not (is_json or is_argument) and field.key.rpartition(".")[2] not in REMARKS:
            warn_unenforced(field, "YAML reads no value here", remedy)


def _read_tags(field: Field) -> tuple[str, ...]:
    written = ",".join(item.text() or "" for item in one_or_more(field))
    return tuple(dict.fromkeys(filter(None, map(str.strip, written.split(",")))))


def _turn_fields(document: Field) -> list[Field]:
    prompt, turns = document["prompt"], one_or_more(document["prompts"])
    if turns and prompt:
        prompt.warn("is not sent, since the test has `prompts`", "Keep one of the two.")
    if not (turns or prompt):
        document.complain("has no prompt", "Add `prompt: TEXT`, or a list of turns as `prompts`.")
    return turns or ([prompt] if prompt else [])


def _read_turn(field: Field, number: int) -> Turn:
    said = field["text"] if field.is_mapping and field.key != "prompt" else field
    if said is not field:
        read_assertions(field, _TURN_KEYS)
    text = said.text() or ""
    if not (text.strip() or said.is_list or said.is_mapping):
        said.complain("the user says nothing", "Write the user's message here.")
    delay_ms = field["delayMs"].integer() or 0
    return Turn(text, delay_ms if number else 0)


def _read_checks(document: Field, turns: list[Field]) -> Iterator[Check]:
    yield from read_behavior(document["behavior"])
    yield from read_answer(document["answer"])
    yield from read_verify(document["verify"])
    if document["verify"] and document["behavior"]["verify"]:
        document["verify"].complain("`behavior` has one too", "Join the two with &&.")
    yield from read_expected_checks(document["expected"])
    yield from read_typed_entries(document["assertions"])
    yield from read_typed_entries(document["expectations"])
    for number, turn in enumerate(turns):
        if turn.is_mapping:
            yield from _read_turn_context(turn, number)


def _without_repeats(stated: Iterable[Check]) -> tuple[Check, ...]:
    """A required call is kept each time, since each needs a call of its own."""
    kept: dict[object, Check] = {}
    for index, check in enumerate(stated):
        kept.setdefault(index if isinstance(check, checks.MakesCall) else check, check)
    return tuple(kept.values())


def _read_turn_context(turn: Field, number: int) -> Iterator[Check]:
    expected, files = turn["expectContext"].flag(), read_paths(turn["contextFile"])
    if files and expected is False:
        warn_unenforced(turn["contextFile"], "`expectContext: false` turns it off", "Keep one.")
    elif files or expected:
        yield LoadsContext(files, number).at(turn["contextFile" if files else "expectContext"])


def _asserts_something(case: Case) -> bool:
    names_a_rule = any(
        entry.rule != BEHAVIOR and entry.can_fail for entry in case.expected_violations
    )
    return bool(case.checks or case.rubric or names_a_rule)


def _has_error(problems: list[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


def _contradictions(case: Case) -> Iterator[Problem]:
    """A warning for each check that another part of the test rules out."""
    if case.expects_violation_of("behavior"):
        return
    stated = set(case.checks)
    for check in case.checks:
        if conflict := _conflict(case, check, stated):
            yield warning(case, check, f"the test cannot pass: {conflict}", "Keep one of the two.")


def warning(case: Case, check: checks.Check, message: str, remedy: str) -> Problem:
    return Problem(
        message, remedy, file=case.file, line=check.line, key=check.key, severity="warning"
    )


def _conflict(case: Case, check: checks.Check, stated: set[checks.Check]) -> str | None:
    match check:
        case checks.UsesTool(tool) if checks.AvoidsTool(tool) in stated:
            return f"{tool} is both required and forbidden"
        case checks.Delegates() if checks.AvoidsTool(TASK) in stated:
            return "it requires delegation and forbids the task tool"
        case checks.NeverSays(phrase) if checks.Says(((phrase,),)) in stated:
            return f"{phrase!r} is both required and forbidden"
    rule = _RULE_BEHIND.get(type(check))
    if rule and case.expects_violation_of(rule):
        return f"this keeps {rule}, which `expectedViolations` wants broken"
    return None
