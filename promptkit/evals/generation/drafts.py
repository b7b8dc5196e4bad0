"""Drafted cases: finding them in a model's reply, and adding them to the output folder."""

import errno
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from promptkit.cases.case_folders import (
    FORMAT_VERSION,
    KNOWN_KEYS,
    is_annotation,
    load_annotations,
    load_case_folder,
)
from promptkit.cases.layout import ANNOTATIONS, CASE_FOLDER_NAME, INPUT, files_below, is_case_folder
from promptkit.cases.values import METADATA
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.models.chat import json_values
from promptkit.evals.models.endpoints import Endpoint
from promptkit.evals.secrets import Redactor
from promptkit.files import yaml
from promptkit.files.write import unwritable, write_atomic
from promptkit.registry.seeds import Seed

_STRING_OR_TRAILING_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*+")|,(?=\s*+[\]}])')
_OURS_TO_SET = ("category", "origin")


class Draft(NamedTuple):
    """The contents of a case's two files."""

    inputs: dict[str, Any]
    annotations: dict[str, Any]

    @property
    def prompt(self) -> str:
        prompt = self.inputs.get("prompt")
        return prompt if isinstance(prompt, str) else ""


def proposals(reply: str) -> Iterator[object]:
    """All that the reply offers as cases: in a list, in a list in an object, or one by one.

    So a list that is cut off or broken still yields the cases that are whole.
    """
    for value in json_values(_STRING_OR_TRAILING_COMMA.sub(r"\1", reply)):
        if isinstance(value, dict) and "input" in value:
            yield value
            continue
        for inner in value.values() if isinstance(value, dict) else [value]:
            if isinstance(inner, list) and any(isinstance(item, dict) for item in inner):
                yield from inner


def as_draft(proposal: object, redactor: Redactor) -> Draft | None:
    """The proposal with every expectation out of its inputs; None if it is not shaped as a case."""
    if not isinstance(proposal, dict):
        return None
    given, annotations = proposal.get("input"), proposal.get("annotations") or {}
    if not isinstance(given, dict) or not isinstance(annotations, dict):
        return None
    misplaced = {key: value for key, value in given.items() if is_annotation(key)}
    inputs = {key: value for key, value in given.items() if key not in misplaced}
    stated = {k: v for k, v in (misplaced | annotations).items() if k not in _OURS_TO_SET}
    # A key that the model made up would leave the case without a verdict.
    labels = {k: stated.pop(k) for k in [*stated] if k not in KNOWN_KEYS and not is_annotation(k)}
    labels |= {key: inputs.pop(key) for key in [*inputs] if key != "prompt"}
    if labels:
        stated[METADATA] = labels
    return Draft(redactor.data(inputs), redactor.data(stated))


def wording(prompt: str) -> str:
    """What two prompts share if they differ only in letter case, spacing or punctuation."""
    return " ".join(re.findall(r"\w+", prompt.casefold()))


class _Held(NamedTuple):
    """What generation needs to know of a case."""

    name: str
    category: str
    prompt: str
    prompt_sha256: str | None


class OutputFolder:
    """A folder of case folders, which need not exist yet."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.added = 0
        self.warnings: list[Problem] = []
        self._cases: dict[str, _Held] = {}
        self._last_number = 0
        if os.path.lexists(folder):
            self._read()

    def shares(self, seeds: Sequence[Seed]) -> list[int]:
        """How many of each seed's cases are here already.

        A case counts for a seed of its category: the one with its prompt, else the first in need.
        """
        shares = [0] * len(seeds)
        spare = Counter((case.category, case.prompt_sha256) for case in self._cases.values())
        for any_prompt in (False, True):
            for index, seed in enumerate(seeds):
                for category, sha256 in spare:
                    if category == seed.category and (any_prompt or sha256 == seed.sha256):
                        taken = min(spare[category, sha256], seed.count - shares[index])
                        spare[category, sha256] -= taken
                        shares[index] += taken
        return shares

    def prompts(self, category: str) -> list[str]:
        return [case.prompt for case in self._cases.values() if case.category == category]

    def twin_of(self, prompt: str) -> str | None:
        """The case, of any category, that asks the same."""
        twin = self._cases.get(wording(prompt))
        return twin.name if twin else None

    def create(self) -> None:
        """Make the folder, so that a path that cannot be written costs no model call."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise unwritable(self.folder, error) from None

    def add(self, draft: Draft, seed: Seed, endpoint: Endpoint) -> str:
        """Write a case, whole or not at all, under the next free number. Returns its name."""
        origin = {
            "format_version": FORMAT_VERSION,
            "kind": "scripted" if endpoint.script else "model-generated",
            "model": endpoint.id,
            "prompt": seed.source,
            "prompt_sha256": seed.sha256,
        }
        annotations = {"category": seed.category, **draft.annotations, "origin": origin}
        staging = self.folder / f".promptkit-{os.urandom(6).hex()}.tmp"
        try:
            write_atomic(staging / INPUT, yaml.dump(draft.inputs))
            write_atomic(staging / ANNOTATIONS, yaml.dump(annotations))
            name = self._publish(staging)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        self.added += 1
        self._hold(_Held(name, seed.category, draft.prompt, seed.sha256))
        return name

    def _publish(self, staging: Path) -> str:
        while True:
            self._last_number += 1
            target = self.folder / f"case-{self._last_number:03}"
            try:
                # A rename never replaces a folder that has files, such as another run's new case.
                staging.rename(target)
            except OSError as error:
                if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                    raise unwritable(target, error) from None
            else:
                return target.name

    def _read(self) -> None:
        for key in files_below(self.folder):
            path = self.folder / key
            if path.name == INPUT and is_case_folder(path.parent):
                self._read_case(path, key)
        numbered = filter(None, map(CASE_FOLDER_NAME.match, os.listdir(self.folder)))
        self._last_number = max((int(match[1]) for match in numbered), default=0)

    def _read_case(self, path: Path, key: str) -> None:
        try:
            case = load_case_folder(path, key)
            sha256 = load_annotations(path.parent)["origin"]["prompt_sha256"].text()
        except PromptkitError as error:
            first = next(problem for problem in error.problems if problem.severity == "error")
            remedy = f"{first.remedy} Until then the case is left alone, and not counted."
            self.warnings.append(attrs.evolve(first, remedy=remedy, severity="warning"))
        else:
            said = case.user.goal if case.user and not case.turns else case.turns[0].text
            self._hold(_Held(case.id, case.category, said, sha256))

    def _hold(self, case: _Held) -> None:
        self._cases.setdefault(wording(case.prompt), case)
