"""What `pin verify` demands besides pins: proofs with `--against`, and evidence."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import attrs

from promptkit.compose.prompt import DEFAULT_VARIANT, Prompt
from promptkit.errors import Problem, PromptkitError
from promptkit.evidence.base import Base, known_loads, open_base
from promptkit.evidence.policy import Demand
from promptkit.evidence.proofs import Proof, proof_path, read_proof
from promptkit.evidence.records import evidence_path
from promptkit.evidence.status import Evidence, evidence_at
from promptkit.files.write import write_atomic
from promptkit.pins.lockfile import Pin, read_lockfile
from promptkit.pins.verify import Verification


def with_gates(
    result: Verification,
    root: Path,
    *,
    evidence: bool,
    against: str | None,
    markdown: Path | None = None,
) -> Verification:
    """`result`, with a problem for each prompt that lacks the proof or the evidence it needs.

    `markdown` is where to write the summary of the proofs.
    """
    reading: AbstractContextManager[Evidence]
    reading = evidence_at(root, None) if result.staged else nullcontext(Evidence(root))
    with reading as now:
        if against is not None:
            # Read first, while the parse of `verify` is still the one that is kept.
            pins = read_lockfile(now.project).pins
            with open_base(root, against, now) as base:
                result = _with_proofs(result, base, _changed(result, base, pins))
                if markdown:
                    _write_summary(root, base, result.proofs, markdown)
        return _with_evidence(result, now) if evidence else result


def _changed(result: Verification, base: Base, pins: Mapping[str, Pin]) -> list[str]:
    """Assembling every prompt again, on both sides, would triple the time of a large project.

    So today's pins, which were just checked, speak for today's prompts. A pin of the base speaks
    for its prompt if it is the same as today's, or is what the proof starts from.
    """
    drifted = {drift.prompt for drift in result.drift}
    moved = [
        name for name in result.prompts if name in drifted or pins[name] != base.pins.get(name)
    ]
    for name in moved:
        if name not in drifted:
            base.now.fingerprint.known[name] = pins[name].identity.fingerprint
        pin, proof = base.pins.get(name), base.now.proof(name)
        if pin and proof and proof.before == pin.identity.fingerprint:
            base.fingerprint.known[name] = proof.before
    return base.changed(moved)


def _with_proofs(result: Verification, base: Base, changed: list[str]) -> Verification:
    now, needed = base.now, changed
    if changed and (listed := now.policy.listed(set(result.prompts))) is not None:
        others = {*changed}.difference(listed)
        agents = map(now.project.find, listed if others else ())
        loads = (
            known_loads(now, agent, others, now.harness.rpartition(":")[0]) for agent in agents
        )
        demanded = set(listed).union(*loads)
        needed = [name for name in changed if name in demanded]
    flaws, problems = {}, list[Problem]()
    if not base.pins.keys() <= {*result.prompts}:
        problems += base.unpinned_edits()
    for name in needed:
        try:
            if flaw := base.flaw(name, read_proof(now.project.tree, name)):
                flaws[name] = flaw
        except PromptkitError as error:
            problems += error.problems
    command = ["promptkit", "prove", "--against", base.revision]
    command += flaws if needed != changed else ()
    remedy = f"Run `{shlex.join(command)}`{' and `git add` what it writes' * result.staged}."
    for name, flaw in flaws.items():
        state = "differs from" if base.fingerprint(name) else "is not in"
        file = now.project.tree.show(proof_path(name))
        problems.append(Problem(f"{name} {state} {base.revision}, and {flaw}", remedy, file=file))
    problems = [*dict.fromkeys((*result.problems, *problems))]
    return attrs.evolve(
        result, against=base.revision, proofs=tuple(needed), problems=tuple(problems)
    )


def _write_summary(root: Path, base: Base, names: tuple[str, ...], file: Path) -> None:
    from promptkit.evidence.review import markdown, review

    def as_judged(name: str) -> Proof:
        proof = base.now.proof(name)
        if (flaw := base.flaw(name, proof)) is None and proof:
            return proof
        before, after = base.fingerprint(name), base.now.fingerprint(name) or ""
        return Proof(name=name, before=before, after=after, verdict="untested", reason=flaw)

    write_atomic(file, markdown(review(root, base, [*map(as_judged, names)])))


def _with_evidence(result: Verification, evidence: Evidence) -> Verification:
    required = evidence.policy.required(evidence.project, evidence.project.prompts())
    if not required:
        remedy = "In eval.yaml, write `evidence: {prompts: [NAME]}`, or mark a default profile."
        raise PromptkitError(Problem("the policy asks for no prompt's evidence", remedy))
    problems = tuple(problem for prompt in required for problem in _lacks(evidence, prompt, result))
    names = tuple(prompt.name for prompt in required)
    return attrs.evolve(result, evidence=names, problems=result.problems + problems)


def _lacks(evidence: Evidence, prompt: Prompt, result: Verification) -> Iterator[Problem]:
    # With --against, the proofs say whether a change did harm, and say it better.
    status = evidence.check(prompt, losses=result.against is None)
    if status.state == "passing":
        return
    remedy = f"Run `{_record_command(prompt, evidence.demand(prompt))}`."
    if status.lost:
        remedy = (
            "If the change is meant, run `promptkit prove --against REV --accept REASON`, where "
            "REV is from before it. If the test is only flaky, record again with --repeat."
        )
    file = evidence.project.tree.show(evidence_path(prompt.name))
    yield Problem(f"{prompt.name}: {status.summary}", remedy, file=file)


def _record_command(prompt: Prompt, demand: Demand) -> str:
    words = ["promptkit", "eval", "run", "--profile", prompt.profile]
    words += [] if prompt.variant == DEFAULT_VARIANT else ["--variant", prompt.variant]
    words += ["--suite", demand.suite] if demand.suite else []
    words += ["--model", demand.model] if demand.model else []
    return shlex.join([*words, "--record"])
