"""The test file format, and the assertions in one that contradict each other."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

import attrs

from promptkit.cases import behavior, checks
from promptkit.cases.behavior import BEHAVIOR_KEYS
from promptkit.cases.case import APPROVAL_STRATEGY, TOOL_RESULTS, Case, Turn
from promptkit.cases.checks import Check, LoadsContext
from promptkit.cases.columns import (
    columns_in_keys,
    columns_used,
    empty_cells,
    fields_with_columns,
    filled,
    is_data,
    unfilled_columns,
    untyped_cells,
)
from promptkit.cases.datasets import Row, read_rows
from promptkit.cases.exact import EXACT_KEYS
from promptkit.cases.history import HISTORY
from promptkit.cases.layout import files_below, is_test
from promptkit.cases.rules import BEHAVIOR, RULE_EXPECTATIONS, RuleExpectation
from promptkit.cases.simulated_user import USER
from promptkit.cases.values import (
    METADATA,
    PATHS,
    REMARKS,
    asserting,
    clean_path,
    remedy_for_key,
    warn_unenforced,
)
from promptkit.errors import Problem, PromptkitError, gather, nearest, raise_errors
from promptkit.files.fields import (
    ANY,
    COUNT,
    FLAG,
    POSITIVE,
    TEXT,
    TEXTS,
    WORD,
    Field,
    Key,
    Keys,
    by_name,
    either,
    one_or_more,
)
from promptkit.files.tree import read_text
from promptkit.tools import TASK


def _split_tags(written: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, ",".join(written).split(",")))))


def _read_variables(field: Field) -> str | None:
    values = {name: entry.data() for name, entry in field.entries().items()}
    return json.dumps(dict(sorted(values.items()))) if values else None


_TURN_KEYS = asserting(
    {
        "text": Key(TEXT.unread, "What the user says."),
        "delayMs": Key(COUNT, "A pause before the turn, except before the first."),
        "expectContext": Key(FLAG, "A context file is read before the first action from here on."),
        "contextFile": Key(PATHS, "This file is read before the first action from here on."),
    }
)
_ASSERTING = {
    "behavior": Key(behavior.BEHAVIOR, "Checks. Each one that is not met fails the test."),
    **EXACT_KEYS,
    "expectedViolations": Key(RULE_EXPECTATIONS, "Rules that must be kept, or broken."),
    "rubric": Key(WORD, "A standard in prose, which a model grades."),
    "expected": Key(behavior.EXPECTED, "An older form of `behavior` and `expectedViolations`."),
    "assertions": Key(behavior.TYPED_ENTRIES, "An older form of `behavior`."),
    "expectations": Key(behavior.TYPED_ENTRIES, "An older form of `behavior`."),
}
TEST_KEYS = Keys(
    {
        "id": Key(WORD, "A label. By default, the file's stem."),
        "name": Key(WORD, "A label."),
        "description": Key(WORD, "A label."),
        "category": Key(WORD, "Groups the results."),
        "tags": Key(TEXTS.then(_split_tags), "For `--tag`."),
        METADATA: Key(ANY.unread, "Labels of your own, which have no effect."),
        "prompt": Key(TEXT.unread, "What the user says."),
        "prompts": Key(
            one_or_more(either(_TURN_KEYS.shape, TEXT, read=Field.text)).unread, "The user's turns."
        ),
        "user": Key(USER, "A model plays the user, after any turns of the test's own."),
        "history": Key(HISTORY, "Earlier messages, in OpenAI's chat form. They are not scored."),
        "variables": Key(
            either(by_name(ANY), TEXT, read=_read_variables),
            "Values for the prompts, of any JSON type. They override those of eval.yaml.",
        ),
        "dataset": Key(
            WORD.unread, "A CSV, TSV, JSON or JSONL file, whose rows fill `{{ column }}`."
        ),
        "approvalStrategy": Key(APPROVAL_STRATEGY, "How permissions are answered.", "approval"),
        "toolResults": Key(TOOL_RESULTS, "What your own tools return, by tool.", "tool_results"),
        "agent": Key(WORD, "The profile that the test is for."),
        "model": Key(WORD, "The model that the test runs on."),
        "timeout": Key(POSITIVE, "For each turn, in milliseconds.", "timeout_ms"),
        **_ASSERTING,
    }
)

_RULE_BEHIND: dict[type[checks.Check], str] = {
    checks.AsksApproval: "approval-gate",
    checks.UsesDedicatedTools: "tool-usage",
}


def read_cases(path: Path, key: str) -> list[Case]:
    """The test in a file, or one for each row of its `dataset`."""
    document = Field.parse(read_text(path), str(path))
    if not (dataset := _dataset_of(document, path)):
        return [_read_checked(document, key)]
    raise_errors(columns_in_keys(document))
    if not (columns := columns_used(document)):
        document["dataset"].complain(
            "the test uses none of its columns", 'Write one as "{{ question }}".'
        )
    raise_errors(document.problems)
    rows, warnings = read_rows(dataset, columns)
    raise_errors(unfilled_columns(document, rows[0]))
    templates = fields_with_columns(document)
    assertions = [field for field in templates if _is_assertion(field)]
    raise_errors(problem for row in rows for problem in empty_cells(assertions, row))
    first, *rest = gather(lambda row: _read_row(document, templates, key, row), rows)
    if rest and not first.state and all(case.inputs() == first.inputs() for case in rest):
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
    if document["dataset"].word():
        document["dataset"].complain("needs a file to start from", "Save the test, and load that.")
    return _read_checked(document, key)


def _dataset_of(document: Field, test: Path) -> Path | None:
    name = document["dataset"].word()
    return test.parent / clean_path(name) if name else None


def _is_assertion(field: Field) -> bool:
    return field.key.startswith(tuple(_ASSERTING)) and field.key.rpartition(".")[2] not in REMARKS


def _read_row(document: Field, templates: Sequence[Field], key: str, row: Row) -> Case:
    """A problem that the row's cells cause is placed on the row's line."""

    def placed(problem: Problem) -> Problem:
        at = problem.key
        is_the_cells = at and any(
            t.key.startswith(at) or at.startswith((f"{t.key}.", f"{t.key}[")) for t in templates
        )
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
    given = Keys(TEST_KEYS, partial(_warn_of_unknown_key, document)).read(document)
    if document["dataset"].written and _is_lost_dataset(document, "dataset"):
        _warn_of_unknown_key(document, "dataset", document["dataset"], TEST_KEYS)
    if document["verify"] and document["behavior"]["verify"]:
        document["verify"].complain("`behavior` has one too", "Join the two with &&.")
    if document["state"].written and not document["state"]:
        warn_unenforced(document["state"], "YAML reads no value here", "Fill it in, or remove it.")
    stated = [
        expectation.at(document[name])
        for name in _ASSERTING
        if name != "rubric"
        for expectation in given.pop(name, ())
    ]
    turns = []
    for number, field in enumerate(_turn_fields(document)):
        turn, context = _read_turn(field, number)
        turns.append(turn)
        stated += context
    if "user" in given and len(turns) > given["user"].max_turns:
        message = f"the test has {len(turns)} turns of its own, which is over `maxTurns`"
        document["user"].complain(message, "Raise it. It counts those turns too.")
    identifier = given.pop("id", PurePosixPath(key).stem)
    return Case(
        id=identifier,
        key=key,
        file=document.file,
        name=given.pop("name", identifier),
        turns=tuple(turns),
        checks=_without_repeats(one for one in stated if isinstance(one, Check)),
        expected_violations=tuple(
            dict.fromkeys(one for one in stated if isinstance(one, RuleExpectation))
        ),
        **given,
    )


def _warn_of_unknown_key(document: Field, key: str, field: Field, known: Collection[str]) -> None:
    if key == "attachments":
        warn_unenforced(field, "nothing is attached", "Put the files in the workspace.")
    elif key in BEHAVIOR_KEYS:
        warn_unenforced(field, "is not checked at the top level", "Indent it under `behavior:`.")
    elif _is_lost_dataset(document, key):
        remedy = "Name the file as `dataset: questions.csv`."
        warn_unenforced(field, "fills none of the test's {{ columns }}", remedy)
    elif key not in REMARKS:
        warn_unenforced(field, "unknown key", remedy_for_key(key, (*known, *BEHAVIOR_KEYS)))


def _is_lost_dataset(document: Field, key: str) -> bool:
    """Whether the key is a misspelt or empty `dataset`, so that placeholders stay as they are."""
    return bool(
        nearest(key, ["dataset"], cutoff=0.7)
        and not document["dataset"].word()
        and columns_used(document)
    )


def _warn_of_lost_values(document: Field, cells: tuple[str, ...]) -> None:
    remedy = "Put NULL, ~ or text that starts with # in quotes. If nothing is meant, remove it."
    for field in (null for key in _ASSERTING for null in document[key].nulls()):
        is_json = "answer.json" in field.key and not field.key.endswith((".json", ".jsonSchema"))
        is_json |= field.key.removeprefix("behavior.").startswith(("state.", "state["))
        is_argument = field.key.startswith(cells) and is_data(field.key)
        if not (is_json or is_argument) and field.key.rpartition(".")[2] not in REMARKS:
            warn_unenforced(field, "YAML reads no value here", remedy)


def _turn_fields(document: Field) -> list[Field]:
    prompt, turns = document["prompt"], document["prompts"].one_or_more()
    if turns and prompt:
        prompt.warn("is not sent, since the test has `prompts`", "Keep one of the two.")
    if not (turns or prompt or document["user"]):
        remedy = "Add `prompt: TEXT`, a list of turns as `prompts`, or `user: {goal: TEXT}`."
        document.complain("has no prompt", remedy)
    return turns or ([prompt] if prompt else [])


def _read_turn(field: Field, number: int) -> tuple[Turn, list[Check]]:
    """A turn, and the context that it expects to be read."""
    has_keys = field.is_mapping and field.key != "prompt"
    said, given = (field["text"], _TURN_KEYS.read(field)) if has_keys else (field, {})
    text = said.text() or ""
    if not (text.strip() or said.is_list or said.is_mapping):
        said.complain("the user says nothing", "Write the user's message here.")
    turn = Turn(text, given.get("delayMs", 0) if number else 0)
    expected, files = given.get("expectContext"), given.get("contextFile", ())
    if files and expected is False:
        warn_unenforced(field["contextFile"], "`expectContext: false` turns it off", "Keep one.")
    elif files or expected:
        place = field["contextFile" if files else "expectContext"]
        return turn, [LoadsContext(files, number).at(place)]
    return turn, []


def _without_repeats(stated: Iterable[Check]) -> tuple[Check, ...]:
    """A required call is kept each time, since each needs a call of its own."""
    kept: dict[object, Check] = {}
    for index, check in enumerate(stated):
        kept.setdefault(index if isinstance(check, checks.MakesCall) else check, check)
    return tuple(kept.values())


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
        case checks.LoadsSkill(skill) if checks.AvoidsSkill(skill) in stated:
            return f"the skill {skill} is both required and forbidden"
        case checks.NeverSays(phrase) if checks.Says(((phrase,),)) in stated:
            return f"{phrase!r} is both required and forbidden"
    rule = _RULE_BEHIND.get(type(check))
    if rule and case.expects_violation_of(rule):
        return f"this keeps {rule}, which `expectedViolations` wants broken"
    return None
