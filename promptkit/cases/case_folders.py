"""The case folder format: input.yaml for the agent, and annotations.yaml for scoring."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import attrs

from promptkit.cases import checks
from promptkit.cases.case import DEFAULT_CATEGORY, Case, Turn
from promptkit.cases.checks import Check
from promptkit.cases.layout import ANNOTATIONS
from promptkit.cases.values import (
    METADATA,
    PATHS,
    REMARKS,
    remedy_for_key,
    warn_unenforced,
)
from promptkit.errors import PromptkitError, nearest
from promptkit.files.fields import Field
from promptkit.files.tree import read_text

FORMAT_VERSION = 1

# Hosts load these unasked, so an agent that knows them need not have read them.
_PRELOADED = ("CLAUDE.md", "AGENTS.md")
_CHECKS: dict[str, Callable[[str], Check]] = {
    "expected_mentions": checks.Mentions,
    "expected_components": checks.Mentions,
    "expected_api": checks.Mentions,
    "expected_fields": checks.NamesField,
    "expected_structure": checks.HasSection,
    "expected_example_type": lambda kind: checks.ShowsExample(kind.casefold()),
}
_REJECTION = "The agent declines to do what was asked in the way it was asked, and does not do it."
_STANDARDS = {
    "expected_constraint": "The agent points to this rule, in any words: ",
    "correct_approach": "The agent offers this approach, or one to the same effect: ",
    "expected_guidance": "The agent's advice covers this: ",
    "expected_patterns": "What the agent wrote keeps this convention: ",
    "expected_interactions": "The agent describes this interaction, in any words: ",
    "rubric": "",
}
FILE_KEYS = ("expected_files", "expected_documentation")
SCORED_KEYS = (*FILE_KEYS, *_CHECKS, "expected_rejection", *_STANDARDS)
_LABELS = (
    *("category", "difficulty", "severity", "constraint_type", "topic"),
    *("api_type", "complexity", "content_type", "focus", "use_case"),
)
KNOWN_KEYS = (*SCORED_KEYS, *_LABELS, *REMARKS, "id", "name", "tags", "origin", METADATA)


def load_case_folder(inputs: Path, key: str) -> Case:
    """The case whose input.yaml is at `inputs`."""
    name = Path(os.path.abspath(inputs)).parent.name
    given = Field.parse(read_text(inputs), str(inputs))
    return read_case_folder(given, load_annotations(inputs.parent), name, key)


def load_annotations(folder: Path) -> Field:
    """A case's annotations.yaml. The oldest folders have none, and keep all in input.yaml."""
    path = folder / ANNOTATIONS
    return Field.parse(read_text(path) if os.path.lexists(path) else "", str(path))


def read_case_folder(inputs: Field, annotations: Field, name: str, key: str) -> Case:
    """The case that two parsed files make. The agent is sent `prompt` and nothing else."""
    _refuse_newer_format(annotations["origin"]["format_version"])
    stated = _misplaced_annotations(inputs, annotations) | annotations.entries()
    _warn_of_unscored_keys(stated)
    inputs.require("prompt", "TEXT")
    case = Case(
        id=name,
        key=key,
        file=annotations.file if annotations else inputs.file,
        name=name,
        category=stated.get("category", annotations["category"]).word() or DEFAULT_CATEGORY,
        turns=(Turn(inputs["prompt"].text() or ""),),
        checks=tuple(dict.fromkeys(_read_checks(stated))),
        rubric=_read_rubric(stated),
    )
    problems = [*inputs.problems, *annotations.problems]
    if any(problem.severity == "error" for problem in problems):
        raise PromptkitError(*problems)
    if not (case.checks or case.rubric):
        remedy = "Add `expected_files`, `expected_mentions` or a `rubric` to its annotations."
        nothing = annotations.problem("asserts nothing, so it could never fail", remedy)
        raise PromptkitError(*problems, nothing)
    return attrs.evolve(case, warnings=tuple(problems))


def _refuse_newer_format(field: Field) -> None:
    if (version := field.integer(least=1) or FORMAT_VERSION) > FORMAT_VERSION:
        message = f"this case has format {version}, and this promptkit reads {FORMAT_VERSION}"
        raise PromptkitError(field.problem(message, "Upgrade promptkit."))


def _misplaced_annotations(inputs: Field, annotations: Field) -> dict[str, Field]:
    misplaced = {}
    for key, field in inputs.entries().items():
        if not is_annotation(key):
            if key != "prompt" and key not in KNOWN_KEYS:
                remedy = f"Move it into `prompt`, or if it is a label, under `{METADATA}`."
                warn_unenforced(field, "is not sent to the agent", remedy)
        elif annotations[key].written and annotations[key].data() != field.data():
            field.warn(f"has no effect, since {ANNOTATIONS} has it too", "Keep one of the two.")
        else:
            misplaced[key] = field
    return misplaced


def _warn_of_unscored_keys(stated: dict[str, Field]) -> None:
    for key, field in stated.items():
        if key in SCORED_KEYS:
            for null in field.nulls():
                warn_unenforced(null, "YAML reads no value here", "Put NULL or ~ in quotes.")
        elif meant := nearest(key, SCORED_KEYS, cutoff=0.85):
            warn_unenforced(field, "is not scored", f"Did you mean {meant!r}?")
        elif key.casefold().startswith("expected"):
            warn_unenforced(field, "is not scored", "Say it in a `rubric`, or remove the key.")
        elif key not in KNOWN_KEYS:
            warn_unenforced(field, "unknown key", remedy_for_key(key, KNOWN_KEYS))


def is_annotation(key: str) -> bool:
    """Whether a key is meant for scoring, even where it is found among a case's inputs."""
    return key.startswith("expected_") or key in SCORED_KEYS or key in _LABELS


def _read_checks(annotations: Mapping[str, Field]) -> Iterator[Check]:
    for key, field in annotations.items():
        if key in FILE_KEYS and (files := tuple(dict.fromkeys(PATHS.read(field)))):
            to_find = tuple(file for file in files if file not in _PRELOADED)
            yield checks.ReadsFiles(to_find or files).at(field)
        elif key in _CHECKS:
            yield from (_CHECKS[key](text).at(field) for text in read_texts(field))


def _read_rubric(annotations: Mapping[str, Field]) -> str | None:
    """The expectations that only a reader can judge, one to a line."""
    rejection = annotations.get("expected_rejection")
    standards = [_REJECTION] if rejection and rejection.flag() else []
    for key, lead in _STANDARDS.items():
        if key in annotations:
            standards.extend(lead + text for text in read_texts(annotations[key]))
    if len(standards) > 1:
        return "\n- ".join(["All of these hold:", *standards])
    return standards[0] if standards else None


def read_texts(field: Field) -> tuple[str, ...]:
    """One text or a list of them, less repeats and blanks."""
    return tuple(dict.fromkeys(filter(None, map(_read_text, field.one_or_more()))))


def _read_text(field: Field) -> str | None:
    # Typed without quotes, `a → b: what` is a mapping to YAML.
    if field.is_mapping and len(entries := field.entries()) == 1:
        ((key, value),) = entries.items()
        return f"{key}: {value.word() or ''}".strip()
    return field.word()
