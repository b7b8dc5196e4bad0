"""Whether a comparison's trials saw what differs between its sides. What none saw is not tested."""

from collections.abc import Collection, Iterator, Sequence

from promptkit.compose.prompt import Prompt
from promptkit.evals.harness.settings import applied_settings, labelled
from promptkit.evals.results.runs import Trial
from promptkit.evals.runner.plan import Plan
from promptkit.evals.transcript import TESTED

NOT_LOADED = "no trial loaded it"
KEPT = "too few trials loaded it to rule out that the agent keeps its text; load it anew in each"
NEVER_PASSED = "no trial that loaded it passed on either side, so no loss could be seen"

_PATIENCE = 3
"""The rounds after which a prompt that is loaded, and still not seen, is given up."""


class Reach:
    """The changed prompts that a plan's agent can load, and the trials that may have seen them."""

    def __init__(self, plan: Plan, needed: Collection[str] = ()) -> None:
        """There is no point in going on unless trials see one of `needed`, if there are any."""
        self.trials: tuple[list[Trial], list[Trial]] = ([], [])
        """Of each side, one trial for each test and round, with the round as its repeat."""
        self.needed = needed
        self.plan = plan
        self._tested = plan.arms[-1].prompt

    def loaded(self) -> list[str]:
        """The prompts whose text some trial read, on either side."""
        names = {name for side in self.trials for trial in side for name in trial.texts_read}
        return sorted(name or self._tested.name for name in names)

    def why_unseen(self, name: str) -> str | None:
        """None if trials saw all that changed in the prompt."""
        old, new = self._versions(name)
        key = TESTED if name == self._tested.name else name
        before, after = ([t for t in side if _read(t, key)] for side in self.trials)
        differs = old and new and old.fingerprint != new.fingerprint
        if differs and self._may_be_kept([*before, *after]):
            return KEPT
        if not (after if new else before):
            return NOT_LOADED
        if not (old and new and differs):
            return None
        always_out = set.intersection(*({*trial.texts_read[key]} for trial in after))
        if packs := sorted(p for p in always_out if _differs_in(p, old, new)):
            return f"every trial left out the changed pack {packs[0]}"
        if unapplied := next(_unapplied(old, new, key, before, after), None):
            return unapplied
        text_aside = old.identity._replace(settings_sha256=new.settings_sha256)
        if text_aside == new.identity and _settings(old) == _settings(new):
            return "it changed only in settings that no trial uses, such as its description"
        return None if any(t.outcome == "passed" for t in (*before, *after)) else NEVER_PASSED

    def tests_that_load(self, name: str) -> int:
        key = TESTED if name == self._tested.name else name
        return len({trial.test for trial in self.trials[1] if _read(trial, key)})

    def needs_round(self) -> bool:
        """Whether a second round could show that a prompt is not kept between trials."""
        return self._rounds() == 1 and any(self.why_unseen(name) == KEPT for name in self.loaded())

    def is_in_vain(self) -> bool:
        if not self.needed or (rounds := self._rounds()) not in (1, _PATIENCE):
            return False
        if rounds == 1:
            return set(self.needed).isdisjoint(self.loaded())
        return all(map(self.why_unseen, self.needed))

    def _rounds(self) -> int:
        return len(self.trials[1]) // len(self.plan.cases)

    def _versions(self, name: str) -> Sequence[Prompt | None]:
        """The baseline's and the candidate's. One side may lack it."""
        if name == self._tested.name:
            return self.plan.arms[0].prompt, self._tested
        return [self.plan.rosters[arm].prompts.get(name) for arm in (0, -1)]

    def _may_be_kept(self, readers: Sequence[Trial]) -> bool:
        """A function that caches a text loads it only in the first trials that need it."""
        options = self.plan.options
        judged = [trial for side in self.trials for trial in side if trial.outcome != "error"]
        if options.function is None or len(readers) in (0, len(judged)):
            return False
        if {trial.repeat for trial in judged} == {1}:
            return len(readers) <= (options.concurrency or options.config.concurrency)
        rounds = {trial.repeat for trial in readers}
        return all(number + 1 not in rounds for number in rounds)


def _read(trial: Trial, key: str) -> bool:
    return key in trial.texts_read and trial.outcome != "error"


def _differs_in(pack: str, old: Prompt, new: Prompt) -> bool:
    paths = {path for prompt in (old, new) for path in dict(prompt._optional).get(pack, ())}
    was, now = ([part.text for part in prompt.parts if part.path in paths] for prompt in (old, new))
    return was != now


def _settings(prompt: Prompt) -> dict[str, str]:
    """Those that a trial may use, with the tools as one more."""
    tools = {"tool_schemas": prompt.identity.tools_sha256} if prompt.identity.tools_sha256 else {}
    return {key: repr(v) for key, v in applied_settings(prompt.settings, ()).items()} | tools


def _unapplied(
    old: Prompt, new: Prompt, owner: str, before: Sequence[Trial], after: Sequence[Trial]
) -> Iterator[str]:
    """A reason for each changed setting that had no effect on any trial of a side that has it."""
    was, now = _settings(old), _settings(new)
    for key in (key for key in was | now if was.get(key) != now.get(key)):
        trials, label = after if key in now else before, labelled(key, owner, TESTED)
        if trials and all(label in trial.not_applied for trial in trials):
            yield f"its change of `{key}` was not applied: {trials[0].not_applied[label]}"
