"""The commit that a change starts from: which prompts differ, and whether a proof leads from it."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from promptkit.compose.assembly import Assembler
from promptkit.compose.layout import ADOPTED
from promptkit.compose.prompt import Prompt
from promptkit.compose.roster import Roster
from promptkit.errors import Problem, PromptkitError, listing
from promptkit.evidence.proofs import AgentResult, Proof
from promptkit.evidence.status import Evidence, Fingerprints
from promptkit.files.checkout import kept_files
from promptkit.files.git import merge_base, snapshot
from promptkit.files.text import sha256
from promptkit.pins.lockfile import Pin, read_lockfile


class Base:
    """The merge base of `revision`, and `now`, the project that is judged against it."""

    def __init__(self, revision: str, commit: str, project: Assembler, now: Evidence) -> None:
        self.revision = revision
        self.commit = commit
        self.project = project
        self.now = now
        # Else a clash with a new file would make an edited prompt count as a new one.
        project.named_as = now.project
        self.fingerprint = Fingerprints(project)
        self.pins: dict[str, Pin] = {}
        with suppress(PromptkitError):
            self.pins = read_lockfile(project).pins

    def changed(self, names: Iterable[str]) -> list[str]:
        """Those of today's prompts that are new or different. One that was renamed is neither.

        Nor is one that is only a file of a skill, since the skill's proof covers it.
        """
        names = [name for name in names if self.fingerprint(name) != self.now.fingerprint(name)]
        names = [name for name in names if not self.now.project.is_part_of_skill(name)]
        if all(map(self.fingerprint, names)):
            return names
        renamed = {*map(self.fingerprint, self.gone)}
        return [n for n in names if self.fingerprint(n) or self.now.fingerprint(n) not in renamed]

    def includers(self, changed: Collection[str]) -> dict[str, list[str]]:
        """For each of these in place, the others that include it, and unless it is new, did so."""
        prompts = [*map(self.now.project.find, changed)]
        names = {prompt._file.path: prompt.name for prompt in prompts if prompt._file}
        found: dict[str, list[str]] = {}
        for outer in (prompt for prompt in prompts if prompt._template):
            before = self.project.find(outer.name)._included if self.fingerprint(outer.name) else ()
            earlier = {file.path for file in before}
            for path in {file.path for file in outer._included} & names.keys():
                if names[path] != outer.name and (
                    path in earlier or not self.fingerprint(names[path])
                ):
                    found.setdefault(names[path], []).append(outer.name)
        return found

    @cached_property
    def renamed_pins(self) -> dict[str, Pin]:
        """`pins`, with that of a file in place under the name that `project` gives it."""
        if not any(pin.file for pin in self.pins.values()):
            return self.pins
        names = {path: name for name, path in self.project.in_place.paths.items()}
        return {names.get(p.file.path, n) if p.file else n: p for n, p in self.pins.items()}

    @cached_property
    def gone(self) -> list[str]:
        return [name for name in self.renamed_pins if not self.now.project.has_prompt(name)]

    def stray_tests(self, name: str) -> str | None:
        """If the prompt is new, says which tests are for one that is gone, and may be its own."""
        if self.fingerprint(name):
            return None
        cases = self.now.suite(self.now.demand(self.now.project.find(name)).suite)
        today = Roster.of(self.now.project).prompts.values() if self.gone else ()
        for old in map(self.project.find, filter(self.fingerprint, self.gone)):
            own = (case for case in cases if case.agent and case.is_for(old))
            if strays := [case.key for case in own if not any(map(case.is_for, today))]:
                return f"the `agent` of {listing(strays, most=3)} is {old.name}, which is gone"
        return None

    def unpinned_edits(self) -> Iterator[Problem]:
        """For each file in place that lost its pin and was edited, so that no proof is asked."""
        project = self.now.project
        for pin in (self.renamed_pins[name] for name in self.gone):
            if not pin.file or pin.file.path in project.exports:
                continue
            files = [pin.file, *pin.files_from_root()]
            found = kept_files(project.tree, [file.path for file in files])
            if pin.file.path in project.listing.in_skills or pin.file.path not in found:
                continue
            if any(
                file.path in found
                and sha256(project.tree.content(file.path, "file")) != file.sha256
                for file in files
                if file.mode != "link"
            ):
                message = f"differs from {self.revision}, and is no longer pinned"
                remedy = f"Pin it again under {ADOPTED}/, or give it up in a change with no edit."
                yield Problem(message, remedy, file=project.tree.show(pin.file.path))

    def is_about(self, proof: Proof) -> bool:
        """Whether it leads from exactly the base's bytes to exactly today's."""
        ends = self.fingerprint(proof.name), self.now.fingerprint(proof.name)
        return (proof.before, proof.after) == ends

    def flaw(self, name: str, proof: Proof | None) -> str | None:
        """Why the gate does not take this as the proof of the named prompt."""
        if proof is None or proof.name != name or not proof.ok:
            return "it has no proof"
        if proof.after != self.now.fingerprint(name):
            return "it has changed since its last proof"
        if not self.is_about(proof):
            return f"its proof starts from other bytes than {self.revision} has"
        if proof.verdict == "accepted":
            return None
        if reason := self.why_stale(proof) or self.stray_tests(name):
            return reason
        demand = self.now.demand(self.now.project.find(name))
        for result in proof.results:
            if shortfall := self.shortfall(result):
                return f"its proof is {shortfall}"
            if proof.verdict == "passing" and not demand.is_met(rate := result.record.pass_rate):
                return f"it passed {rate:.1%} in its proof, and needs {demand.threshold:.1%}"
        return None

    def why_stale(self, proof: Proof) -> str | None:
        """What is no longer as it was when its trials ran, on either side."""
        agents = [result.agent for result in proof.results]
        if not agents or (self.now.has_own_tests(proof.name) and proof.name not in agents):
            return "its proof did not run its own tests"
        for result in proof.results:
            if not self.now.fingerprint(result.agent):
                return f"its proof is stale: {result.agent} is gone"
            changed = self.now.changed_since(result.record, self.now.project.find(result.agent))
            changed = [result.agent if what == "the prompt" else what for what in changed]
            moved = (name for name, was in result.before.items() if was != self.fingerprint(name))
            if changed := changed or [f"{name} in {self.revision}" for name in moved]:
                return f"its proof is stale: {' and '.join(changed)} changed"
        return None

    def shortfall(self, result: AgentResult) -> str | None:
        """How the trials were not what the policy asks for, as "on A instead of B"."""
        agent = self.now.project.find(result.agent)
        allowed = self.now.demand(agent).margin
        if result.contrast and (margin := result.contrast.margin) > allowed + 1e-9:
            return f"at a margin of {margin * 100:g} points, and the policy's is {allowed * 100:g}"
        return self.now.mismatch(result.record, agent)


@contextmanager
def open_base(root: Path, revision: str, now: Evidence) -> Iterator[Base]:
    commit = merge_base(root, revision)
    with snapshot(root, commit) as tree:
        yield Base(revision, commit, Assembler(tree, budgets=False), now)


def known_loads(
    evidence: Evidence, agent: Prompt, among: Collection[str], function_file: str | None
) -> set[str]:
    """Those of the prompts that the agent is, that its trials have loaded, or that it names.

    A function names a prompt by a string in its files, and any other agent by a word in its text.
    """
    records = []
    with suppress(PromptkitError):  # After a merge, the file may have conflict markers.
        records = evidence.records(agent.name)
    loaded = {agent.name, *(name for record in records for name in record.subagents or ())}
    if function_file:
        files = evidence.toolbox(function_file).files
        code = b"\n".join(files.files.values() if files else ()).decode(errors="replace")
        strings = set(re.findall(r"""["'](?=([^"'\n@]+)["'@])""", code))
        strings.discard(agent.profile)  # Its other variants are agents of their own.
        return {name for name in among if name in loaded or name.partition("@")[0] in strings}

    def spellings(name: str) -> set[str]:
        if "@" in name or not evidence.fingerprint(name):
            return {name}
        other = evidence.project.find(name)
        return {name, other._called} if other._home else {name}

    def is_named(name: str) -> bool:
        word = rf"(?<![\w-]){re.escape(name)}(?![\w-])"
        return name in agent.text and bool(re.search(word, agent.text))

    return {name for name in among if name in loaded or any(map(is_named, spellings(name)))}
