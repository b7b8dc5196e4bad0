"""Whether a comparison's trials saw what differs between its sides. What none saw is not tested."""

from collections.abc import Collection, Iterator, Sequence

from promptkit.compose.offered import is_relisted
from promptkit.compose.prompt import Prompt
from promptkit.compose.prompt_files import SKILL_FILE
from promptkit.errors import listing
from promptkit.evals.harness.base import Agent
from promptkit.evals.harness.settings import applied_settings, labelled
from promptkit.evals.harness.skills import working_settings
from promptkit.evals.results.runs import Trial
from promptkit.evals.runner.plan import Plan, is_rendering_changed
from promptkit.evals.transcript import TESTED

NOT_LOADED = "no trial loaded it"
KEPT = "too few trials loaded it to rule out that the agent keeps its text; load it anew in each"
NEVER_PASSED = "no trial that loaded it passed on either side, so no loss could be seen"
UNREACHED = "every render was the same on both sides, so no test reaches the change"
_NOT_RENDERED = (
    "no render could be compared with the other side's: the function never called `render` or "
    "`messages`, or the same values gave two texts, as a clock does"
)

_PATIENCE = 3
"""The rounds after which a prompt that is loaded, and still not seen, is given up."""
_LONG_PATIENCE = 30
"""The same for a skill or a template, if the candidate has passed fewer trials."""


class Reach:
    """The changed prompts that a plan's agent can load, and the trials that may have seen them."""

    def __init__(self, plan: Plan, needed: Collection[str] = ()) -> None:
        """There is no point in going on unless trials see one of `needed`, if there are any."""
        self.trials: tuple[list[Trial], list[Trial]] = ([], [])
        """Of each side, one trial for each test and round, with the round as its repeat."""
        self.needed = needed
        self.plan = plan
        self.found_loss = False
        """Whether the candidate proved worse. It is then enough to see part of a skill's change."""
        self._tested = plan.arms[-1].prompt
        told = () if plan.options.function else plan.differing
        self._relisted = {name for name in told if is_relisted(*self._versions(name))}
        """Every trial sees a part of their change."""
        self._jobs = {(planned.arm, planned.job.case.key): planned.job for planned in plan.trials}

    def loaded(self) -> list[str]:
        """The prompts whose text some trial read, on either side."""
        names = {name for side in self.trials for trial in side for name in trial.texts_read}
        names |= self._relisted if names else set()
        return sorted({name or self._tested.name for name in names})

    def why_unseen(self, name: str) -> str | None:
        """None if trials saw all that changed in the prompt."""
        old, new = self._versions(name)
        key, (before, after) = self._key(name), self._readers(name)
        differs = old and new and old.fingerprint != new.fingerprint
        if new and new._skill and not self.plan.options.function:
            return self._why_skill_unseen(name)
        if differs and self._may_be_kept([*before, *after]):
            return KEPT
        if not (after if new else before):
            return NOT_LOADED
        if not (old and new and differs):
            return None
        if files := _changed_files(old, new) - {SKILL_FILE}:
            return f"a function's trials do not show whether they read {listing(sorted(files))}"
        if is_rendering_changed(old, new):
            is_rendered = not self.plan.options.function or any(key in t.renders for t in after)
            # A loss may come from renders that were not seen, or from the settings.
            may_be_cause = not is_rendered or _settings(old) != _settings(new)
            if not (self.found_loss and may_be_cause):
                before, after = self._unlike(name)
            if not after:
                return UNREACHED if is_rendered else _NOT_RENDERED
        always_out = set.intersection(*({*trial.texts_read[key]} for trial in after))
        if packs := sorted(p for p in always_out if _differs_in(p, old, new)):
            return f"every trial left out the changed pack {packs[0]}"
        if unapplied := next(_unapplied(old, new, key, before, after), None):
            return unapplied
        text_aside = old.identity._replace(settings_sha256=new.settings_sha256)
        if text_aside == new.identity and _settings(old) == _settings(new):
            return "it changed only in settings that no trial uses, such as its description"
        return _unless_passed([*before, *after])

    def _why_skill_unseen(self, name: str) -> str | None:
        seen, unseen = self._skill_changes(name)
        if not seen and not unseen:
            return "it changed only in settings that no trial uses, such as its licence"
        if unseen and not (seen and self.found_loss):
            return unseen[0]
        old, new = self._versions(name)
        if self.found_loss or not (old and new and old.fingerprint != new.fingerprint):
            return None
        return next(filter(None, map(_unless_passed, seen)), None)

    def _skill_changes(self, name: str) -> tuple[list[list[Trial]], list[str]]:
        """For each part of the change that was seen, the trials that saw it. And what none saw."""
        (old, new), key = self._versions(name), self._key(name)
        assert new
        before, after = self._readers(name)
        if old is None or old.fingerprint == new.fingerprint:
            old, files = new, {SKILL_FILE}
        else:
            files = _changed_files(old, new)
        seen, unread = [[*before, *after]] * is_relisted(old, new), []
        present = _files(new)
        for file in sorted(files):
            readers = [t for t in (*before, *after) if file in t.skill_files.get(key, ())]
            # Only the baseline can show that a deleted file was in use.
            if any(
                file in t.skill_files.get(key, ()) for t in (after if file in present else before)
            ):
                seen.append(readers)
            else:
                unread.append(file)
        unseen = [NOT_LOADED] * (SKILL_FILE in unread)
        unseen += [f"no trial read or ran {listing(unread, most=5)}"] * bool(unread)
        was, now = working_settings(old), working_settings(new)
        for setting in (each for each in was | now if was.get(each) != now.get(each)):
            unseen.append(f"no trial shows whether its change of `{setting}` was applied")
        return seen, unseen

    def tests_that_load(self, name: str) -> int:
        """For a skill or a template, those that saw some of its change."""
        (old, new), readers = self._versions(name), self._readers(name)[1]
        if old and new and is_rendering_changed(old, new):
            readers = self._unlike(name)[1] or readers
        if new and new._skill and not self.plan.options.function:
            readers = [trial for trials in self._skill_changes(name)[0] for trial in trials]
        return len({trial.test for trial in readers})

    def _key(self, name: str) -> str:
        return TESTED if name == self._tested.name else name

    def _readers(self, name: str) -> list[list[Trial]]:
        """Of each side."""
        key = TESTED if name in self._relisted else self._key(name)
        return [[trial for trial in side if _read(trial, key)] for side in self.trials]

    def _unlike(self, name: str) -> list[list[Trial]]:
        """Of each side, the readers for which the other side would have rendered something else."""
        key, versions = self._key(name), self._versions(name)

        def sent(arm: int, test: str) -> object:
            job = self._jobs[arm, test]
            agent = job.agent if key == TESTED else job.subagent(name)
            return (agent.text, agent.messages) if isinstance(agent, Agent) else None

        def is_unlike(trial: Trial, other: Prompt | None) -> bool:
            if self.plan.options.function:
                return bool(other and other.fingerprint in trial.renders.get(key, ()))
            return sent(0, trial.test) != sent(1, trial.test)

        sides = zip(self._readers(name), reversed(versions), strict=True)
        return [[trial for trial in side if is_unlike(trial, other)] for side, other in sides]

    def needs_round(self) -> bool:
        """Whether a second round could show that a prompt is not kept between trials."""
        return self._rounds() == 1 and any(self.why_unseen(name) == KEPT for name in self.loaded())

    def is_in_vain(self) -> bool:
        if not self.needed or (rounds := self._rounds()) not in (1, _PATIENCE, _LONG_PATIENCE):
            return False
        if rounds == 1:
            return set(self.needed).isdisjoint(self.loaded())
        # A part of the change may be doing harm, and that is worth a verdict.
        before, after = (sum(trial.outcome == "passed" for trial in side) for side in self.trials)
        versions = (new for _, new in map(self._versions, self.needed) if new)
        if (
            rounds == _PATIENCE
            and after < before
            and any(p._skill or p._template for p in versions)
        ):
            return False
        return all(map(self.why_unseen, self.needed))

    def _rounds(self) -> int:
        return self.trials[1][-1].repeat if self.trials[1] else 0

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


def _unless_passed(readers: Sequence[Trial]) -> str | None:
    return None if any(trial.outcome == "passed" for trial in readers) else NEVER_PASSED


def _files(prompt: Prompt) -> dict[str, object]:
    files = prompt._skill.files if prompt._skill else ()
    return {SKILL_FILE: prompt.sha256, **{file.path: (file.mode, file.sha256) for file in files}}


def _changed_files(old: Prompt, new: Prompt) -> set[str]:
    """With SKILL.md for the text."""
    was, now = _files(old), _files(new)
    return {path for path in was | now if was.get(path) != now.get(path)}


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
