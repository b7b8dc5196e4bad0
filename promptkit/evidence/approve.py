"""Approving what was proved: moving its pins, and writing its proofs and evidence."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import attrs

from promptkit.compose.assembly import ProjectFolder
from promptkit.compose.layout import EVALS
from promptkit.errors import Problem, PromptkitError, listing
from promptkit.evidence.base import Base
from promptkit.evidence.proofs import Proof, proof_path, proved_names
from promptkit.evidence.records import Record, dump_records, evidence_path, read_records
from promptkit.evidence.status import Evidence, Fingerprints
from promptkit.files.stored import ConflictedFile
from promptkit.files.transaction import FileEdit, all_or_nothing, writing
from promptkit.pins.attributes import folder_rule
from promptkit.pins.lockfile import read_lockfile
from promptkit.pins.update import Update, update_pins


def pins_to_move(
    project: ProjectFolder, base: Base, differing: Collection[str], chosen: Collection[str]
) -> tuple[list[str] | None, list[Problem]]:
    """Their names, or None for all, and warnings. Raises now if they could not be moved later.

    They are those of the chosen prompts, and any other that needs no proof, as after a rename.
    """

    def was_never_approved(name: str) -> bool:
        before, pin = base.fingerprint(name), base.renamed_pins.get(name)
        is_same = before is not None and before == base.now.fingerprint(name)
        return is_same and (pin is None or pin.identity.fingerprint != before)

    moved = [drift.prompt for drift in update_pins(project.root, dry_run=True).moved]
    unapproved = [*filter(was_never_approved, moved)]
    held = {*unapproved, *differing}.difference(chosen)
    names = (
        [name for name in dict.fromkeys((*chosen, *moved)) if name not in held] if held else None
    )
    if not unapproved:
        return names, []
    problem = Problem(
        f"{base.revision} has an edit of {listing(unapproved)} already, which no pin approves",
        "Name a revision from before that edit, as in `promptkit prove --against main`.",
    )
    if not chosen:
        raise PromptkitError(problem)
    return names, [attrs.evolve(problem, severity="warning")]


def approve(
    tested: ProjectFolder, proofs: Sequence[Proof], pins: Sequence[str] | None
) -> tuple[str, ...]:
    """Write it all as one, and name the files that changed. `pins` is from `pins_to_move`."""
    root, fingerprint = tested.root, Fingerprints(tested)
    with writing(root):
        evidence = Evidence(root)
        tree = evidence.project.tree
        edits = {
            path: FileEdit(root / path, tree.read(path), None if text is None else text.encode())
            for path, text in _files(evidence, proofs)
        }
        if any(proof.results for proof in proofs):
            # Else a clone with core.autocrlf has another workspace, and the proof is stale there.
            edits |= {f"{EVALS}/.gitattributes": rule for rule in folder_rule(root / EVALS)}
        with all_or_nothing(root, [*edits.values()], "prove"):
            update = Update(moved=(), written=()) if pins == [] else update_pins(root, pins or ())
            now = {name: pin.identity.fingerprint for name, pin in read_lockfile(tree).pins.items()}
            moved = {*(proof.name for proof in proofs), *(drift.prompt for drift in update.moved)}
            if edited := [name for name in sorted(moved) if now.get(name) != fingerprint(name)]:
                message = (
                    f"{listing(edited)} changed while it was being proved, so no pin was moved"
                )
                remedy = "Prove it again. With a lockfile of version 2, run `pin update` first."
                raise PromptkitError(Problem(message, remedy))
    return (*(path for path, edit in edits.items() if edit.wanted != edit.found), *update.written)


def _files(evidence: Evidence, proofs: Sequence[Proof]) -> Iterator[tuple[str, str | None]]:
    """Each path and its text, or None for the proof of a prompt that is gone."""
    tree = evidence.project.tree
    for name in proved_names(tree):
        if not evidence.project.has_prompt(name):
            yield proof_path(name), None
    for proof in proofs:
        if proof == evidence.proof(proof.name):
            continue  # Its evidence may have been recorded anew since.
        yield proof_path(proof.name), proof.replacing(evidence.proof(proof.name)).dumps()
        for result in proof.results if proof.verdict != "accepted" else ():
            if result.agent == proof.name and proof.name in result.seen:
                earlier: list[Record] = []
                with suppress(ConflictedFile):  # Neither side is of the merged prompt.
                    earlier = read_records(tree, proof.name)
                records = evidence.with_record(proof.name, earlier, result.record)
                yield evidence_path(proof.name), dump_records(records)
