"""A program written against release 0.1.0 keeps working. Additions are fine; removals fail."""

import ast
import shutil

import pytest

from release.surface import OBSERVERS, released_project
from support import CHECKOUT


def lost(kind, facts):
    """The facts of the release, written by it, that no longer hold."""
    released = (CHECKOUT / f"tests/fixtures/released-surface/{kind}.txt").read_text("utf-8")
    facts = set(facts)
    needs = dict(fact.split(" needs ") for fact in facts if " needs " in fact)

    def needs_less(fact):
        label, _, before = fact.partition(" needs ")
        if not before or label not in needs:
            return False
        if before.endswith("arguments"):
            return int(needs[label].split()[0]) <= int(before.split()[0])
        return set(ast.literal_eval(needs[label])) <= set(ast.literal_eval(before))

    return [fact for fact in released.splitlines() if fact not in facts and not needs_less(fact)]


@pytest.mark.parametrize("kind", OBSERVERS)
def test_nothing_public_is_lost(kind, tmp_path):
    missing = lost(kind, OBSERVERS[kind](released_project(tmp_path / "shop")))
    assert not missing, "\n".join(["True of the release, and no longer:", *missing])


@pytest.mark.parametrize(
    ("kind", "released", "fewer", "more"),
    [
        ("names", "promptkit.evals.compare() needs ['baseline']", "[]", "['baseline', 'model']"),
        ("commands", "promptkit eval compare needs 1 arguments", "0 arguments", "2 arguments"),
    ],
)
def test_an_argument_may_become_optional_but_not_required(kind, released, fewer, more):
    label = released.partition(" needs ")[0]
    assert released not in lost(kind, [f"{label} needs {fewer}"])
    assert released in lost(kind, [f"{label} needs {more}"])


def test_a_renamed_flag_is_noticed(folder):
    for source in shutil.copytree(CHECKOUT / "promptkit", folder / "promptkit").glob("cli/**/*.py"):
        source.write_bytes(source.read_bytes().replace(b'"--json"', b'"--as-json"'))
    result = folder.python("-m", "release.surface", ".", "commands", PYTHONPATH=CHECKOUT / "tests")
    assert result.code == 0, result.err
    missing = lost("commands", folder.read("commands.txt").splitlines())
    assert "promptkit eval run --json takes 0 values" in missing
    assert all("--json" in fact for fact in missing)
