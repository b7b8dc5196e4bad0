"""Proofs for a reviewer: what changed, each verdict, and what could make a verdict mislead."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import attrs

from promptkit.cases.config import NO_MODEL
from promptkit.compose.layout import EVAL_CONFIG
from promptkit.compose.roster import Roster
from promptkit.errors import PromptkitError, listing, plural
from promptkit.evidence.base import Base
from promptkit.evidence.proofs import AgentResult, Contrast, CostChange, Proof, rank_of
from promptkit.evidence.status import evidence_at
from promptkit.files.text import code_span, dollars, table
from promptkit.pins.changes import compare_selection
from promptkit.pins.explain import Edit, explain_between
from promptkit.pins.lockfile import Pin
from promptkit.pins.text_diff import COMMENT_BUDGET, compare_texts, diff_block

_MOST_NAMES = 20

_Quote = Callable[[str], str]


@attrs.frozen(kw_only=True)
class Review:
    """The verdict on each prompt that differs from a revision."""

    against: str
    commit: str
    """The merge base."""
    prompts: tuple[Proof, ...]
    edits: dict[str, tuple[Edit, ...]]
    """By prompt."""
    edited_tests: tuple[str, ...]
    removed_tests: tuple[str, ...]
    """Since the base, like the edited ones. A test that left the suite counts as removed."""
    notes: tuple[str, ...]
    """What else differs from the base or from the policy."""
    refused: dict[str, str]
    """By prompt, why the gate will not take a proof that passed."""

    @property
    def ok(self) -> bool:
        return all(proof.ok for proof in self.prompts)

    @property
    def outcome(self) -> str:
        if not self.ok:
            return "not proved"
        if self.refused:
            return "passed, but not as the gate demands"
        return (
            "accepted" if any(proof.verdict == "accepted" for proof in self.prompts) else "proved"
        )


def review(root: Path, base: Base, proofs: Sequence[Proof]) -> Review:
    results = {result.agent: result for proof in proofs for result in proof.results}
    agents = [base.now.project.find(name) for name in {*results, *(p.name for p in proofs)}]
    edited, removed, notes = set[str](), set[str](), []
    try:
        with evidence_at(root, base.commit) as past:
            for agent in agents:
                today = {case.key: case for case in base.now.tests_for(agent)}
                for case in past.tests_for(agent):
                    if case.key not in today:
                        removed.add(case.key)
                    elif case.fingerprint() != today[case.key].fingerprint():
                        edited.add(case.key)
            if agents and past.config.source.data() != base.now.config.source.data():
                notes.append(f"{EVAL_CONFIG} was edited too.")
    except PromptkitError as error:
        notes.append(f"The tests were not compared with the base's: {error.problems[0].headline}")
    for result in results.values():
        policy = base.now.demand(base.now.project.find(result.agent)).margin
        if result.contrast and (margin := result.contrast.margin) != policy:
            notes.append(
                f"The margin was {margin * 100:g} points; the policy's is {policy * 100:g}."
            )
    notes += _without_proof(base)
    flaws = {proof.name: base.flaw(proof.name, proof) for proof in proofs if proof.ok}
    return Review(
        against=base.revision,
        commit=base.commit,
        prompts=tuple(proofs),
        edits={proof.name: _edits(base, proof) for proof in proofs},
        edited_tests=tuple(sorted(edited)),
        removed_tests=tuple(sorted(removed)),
        notes=tuple(dict.fromkeys(notes)),
        refused={name: flaw for name, flaw in flaws.items() if flaw},
    )


def _without_proof(base: Base) -> Iterator[str]:
    """The changes that alter no prompt's bytes, but may alter which prompt an agent gets."""
    project = base.now.project
    pins, moves = base.renamed_pins, []
    if base.gone:
        places = (f"{n} ({own.path})" if (own := pins[n].file) else n for n in base.gone)
        names = listing(places, most=_MOST_NAMES)
        yield f"Removed, renamed or unpinned, which no trial tests: {names}."
    by_hash = {pin.file.sha256: pin for name in base.gone if (pin := pins[name]).file}
    for name, prompt in Roster.of(project).prompts.items():
        new = Pin.of(prompt)
        if not (old := pins.get(name) or by_hash.get(new.file.sha256 if new.file else "")):
            continue
        for change in compare_selection(old, new):
            yield f"{name} is chosen differently, which no trial tests: {change}."
        if old.file and new.file and old.file.path != new.file.path:
            moves.append(f"{old.file.path} to {new.file.path}")
        if old.file and new.file and old.links != new.links:
            links = listing(sorted({link.path for link in {*old.links} ^ {*new.links}}))
            yield f"The links to or from {name} changed, which no trial tests: {links}."
    if moves:
        yield f"Moved, which no trial tests: {listing(moves, most=_MOST_NAMES)}."


def _edits(base: Base, proof: Proof) -> tuple[Edit, ...]:
    new = base.now.project.find(proof.name)
    if proof.before is None:
        return (Edit(f"{proof.name} is new", *compare_texts("", new.text)),)
    causes = explain_between(base.project.find(proof.name), new)
    return tuple(Edit(cause.summary, cause.notes, cause.diff) for cause in causes)


def acceptances(review: Review, quote: _Quote = str) -> Iterator[str]:
    """A sentence for each reason, with the prompts that it was given for."""
    by_reason: dict[str, list[str]] = {}
    for proof in (proof for proof in review.prompts if proof.verdict == "accepted"):
        overridden = f", over the verdict {proof.overrides}" if proof.overrides else ""
        by_reason.setdefault(proof.reason or "", []).append(quote(proof.name) + overridden)
    for reason, names in by_reason.items():
        yield f"Accepted without proof ({'; '.join(names)}): {quote(reason)}"


def remarks(review: Review, quote: _Quote = str) -> Iterator[str]:
    for what, tests in (("edited", review.edited_tests), ("removed", review.removed_tests)):
        if tests:
            names = listing(map(quote, tests), most=_MOST_NAMES)
            yield f"{plural(len(tests), 'test')} {what} since {quote(review.against)}: {names}."
    refusals = (
        f"The gate will refuse {name}, since {why}." for name, why in review.refused.items()
    )
    yield from map(quote, (*review.notes[:_MOST_NAMES], *islice(refusals, _MOST_NAMES)))


def findings(proof: Proof, quote: _Quote = str) -> Iterator[str]:
    """The figures and the reason behind a verdict, as sentences."""
    if proof.reason and proof.verdict != "accepted":
        yield quote(f"{proof.reason[0].upper()}{proof.reason[1:]}.")
    for result in proof.tested_by:
        record = result.record
        where = plural(len(record.tests), "test")
        where += f" of {quote(result.agent)}" * (result.agent != proof.name)
        where += f", on {quote(record.model)}" * (record.model != NO_MODEL)
        if proof.before and result.contrast:
            yield from _contrast(result.contrast, where, quote)
        else:
            yield f"It passed {record.pass_rate:.1%} of its trials of {where}."
            if failed := [test for test, n in record.tests.items() if n["passed"] < n["total"]]:
                yield f"Failed: {listing(map(quote, failed), most=_MOST_NAMES)}."
        if (reached := result.seen[proof.name]) < len(record.tests):
            yield f"Only {reached:,} of those tests reached the change."
        used = record.fingerprints(result.agent).items()
        if others := [
            name for name, now in used if name != proof.name and result.before[name] != now
        ]:
            yield f"The same trials had the changes of {listing(map(quote, others))}."


def _contrast(contrast: Contrast, where: str, quote: _Quote) -> Iterator[str]:
    ends = f"{contrast.low * 100:+z.1f}, {contrast.high * 100:+z.1f}"
    yield (
        f"Pass rate: {contrast.difference * 100:+z.1f} points [{contrast.confidence:.0%}: {ends}], "
        f"after {plural(contrast.rounds, 'round')} of {where}."
    )
    if contrast.broken:
        yield f"Broken outright: {listing(map(quote, contrast.broken), most=_MOST_NAMES)}."
    if contrast.tokens:
        cost = _change(contrast.dollars, dollars) if contrast.dollars else "unknown"
        yield f"Tokens a trial: {_change(contrast.tokens, '{:,.0f}'.format)}. Cost a trial: {cost}."


def _change(change: CostChange, show: Callable[[float], str]) -> str:
    return f"{show(change.baseline)} -> {show(change.candidate)} ({change.relative:+z.1%})"


def flip_rows(result: AgentResult, quote: _Quote = str) -> Iterator[tuple[str, str, str, str]]:
    """Each flipped test, its passes before and after, and the command that shows a failure."""
    flipped, flips = (
        (result.contrast.flipped, result.contrast.flips) if result.contrast else ((), 0)
    )
    for flip in flipped:
        passes = f"{flip.baseline}/{flip.trials}", f"{flip.candidate}/{flip.trials}"
        yield quote(flip.test), *passes, quote(f"promptkit eval show {flip.failed_trial}")
    if flips > len(flipped):
        yield f"and {flips - len(flipped):,} more", "", "", quote("promptkit eval report")


def markdown(review: Review) -> str:
    """For a pull request. Everything that a user or a model wrote stands in a span or a fence."""
    against = code_span(review.against)
    blocks = [f"### Prompt changes: {review.outcome}"]
    blocks += (f"**{line}**" for line in acceptances(review, code_span))
    if not review.prompts:
        blocks = [f"### No prompt needs a proof against {against}"]
    blocks += remarks(review, code_span)
    shown: set[object] = set()
    room = COMMENT_BUDGET - sum(map(len, blocks))
    # The worst come first, so that they are never the ones left out.
    for index, proof in enumerate(sorted(review.prompts, key=lambda p: rank_of(p.verdict))):
        section = "\n\n".join(_section(proof, review.edits[proof.name], shown))
        if (room := room - len(section)) < 0:
            blocks.append(f"And {plural(len(review.prompts) - index, 'more prompt')}.")
            break
        blocks.append(section)
    return "\n\n".join(blocks) + "\n"


def _section(proof: Proof, edits: Sequence[Edit], shown: set[object]) -> Iterator[str]:
    """An edit or an agent's flipped tests are given once, under the first prompt that has them."""
    yield f"#### {code_span(proof.name)}: {proof.verdict}"
    if lines := [f"- {line}" for line in findings(proof, code_span)]:
        yield "\n".join(lines)
    for edit in edits:
        yield code_span(edit.summary) + ", as above." * (edit in shown)
        if edit not in shown and edit.in_full:
            yield diff_block(edit.in_full)
        shown.add(edit)
    for result in proof.tested_by:
        if result.agent not in shown and (rows := [*flip_rows(result, code_span)]):
            yield table(("Flipped test", ">Before", ">After", "To see a failure"), rows)
        shown.add(result.agent)
