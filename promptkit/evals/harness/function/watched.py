"""The prompt that a user's function gets: it tells its trial what was read, and what rendered."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import attrs

from promptkit.compose.prompt import Filters, Prompt
from promptkit.errors import PromptkitError
from promptkit.evals.harness.base import Leeway

_Rendered = TypeVar("_Rendered")

_ASPECTS = {
    "text": "text",
    "parts": "text",
    "settings": "settings",
    "header": "settings",
    "tools": "tools",
}


class Watcher(NamedTuple):
    """Where a prompt reports to."""

    on_read: Callable[[Prompt, str], None]
    """Told of each aspect that is read."""
    leeway: Leeway
    not_applied: dict[str, str]
    others: Mapping[str, Prompt]
    """By fingerprint, the other sides' versions of it."""
    unlike: set[str]
    """Gets the fingerprint of each of those that would have rendered something else."""


class WatchedPrompt(Prompt):
    """It equals the plain prompt, and is pickled as that."""

    _plain: Prompt
    _watcher: Watcher

    @classmethod
    def of(cls, prompt: Prompt, watcher: Watcher) -> Prompt:
        watched = object.__new__(cls)
        for field in attrs.fields(Prompt):
            object.__setattr__(watched, field.name, getattr(prompt, field.name))
        vars(watched).update(_plain=prompt, _watcher=watcher)
        return watched

    def __getattribute__(self, name: str) -> Any:
        if aspect := _ASPECTS.get(name):
            self._watcher.on_read(self._plain, aspect)
        return super().__getattribute__(name)

    def without(self, *packs: str) -> Prompt:
        lacking = self._watcher.leeway.packs.difference(self.optional)
        reduced = self._plain.without(*(pack for pack in packs if pack not in lacking))
        omitted = {*reduced.omitted}.difference(self.omitted).union(packs)
        return self._changed(reduced, lambda p: p.without(*omitted.intersection(p.optional)))

    def _using(self, filters: Filters | None) -> Prompt:
        return self._changed(self._plain._using(filters), lambda other: other._using(filters))

    def _changed(self, own: Prompt, change: Callable[[Prompt], Prompt]) -> Prompt:
        others = {fingerprint: change(other) for fingerprint, other in self._watcher.others.items()}
        return self.of(own, self._watcher._replace(others=others))

    def render(self, /, **values: object) -> str:
        return self._rendered(Prompt.render, values)

    def messages(self, /, **values: object) -> list[Any]:
        return self._rendered(Prompt.messages, values)

    def _rendered(self, how: Callable[..., _Rendered], values: dict[str, object]) -> _Rendered:
        """Until it has seen them differ, it also renders the other sides' versions."""
        on_read, leeway, not_applied, others, unlike = self._watcher
        on_read(self._plain, "text")
        for name in leeway.dropped.keys() & values if not self._template else ():
            if name not in self.variables:
                why = f"{self.name} no longer declares it, so outside a trial `render` refuses it"
                not_applied[f"variables.{name}"] = why

        def rendered(prompt: Prompt, given: Mapping[str, object]) -> _Rendered:
            lacking = () if prompt._template else leeway.variables.difference(prompt.variables)
            given = {n: v for n, v in leeway.dropped.items() if v is not None} | dict(given)
            return how(prompt, **{n: v for n, v in given.items() if n not in lacking})

        def again(prompt: Prompt) -> _Rendered | None:
            try:
                return rendered(prompt, _copied(spare))
            except PromptkitError:
                return None

        is_open = not unlike.issuperset(others)
        spare = _copied(values) if is_open else {}
        own = rendered(self._plain, values)
        # With a clock or a used-up iterator among the values, a difference would say nothing.
        if is_open and again(self._plain) == own:
            on_read(self._plain, "render")
            unlike.update(f for f, other in others.items() if again(other) != own)
        return own

    def __eq__(self, other: object) -> bool:
        return self._plain == getattr(other, "_plain", other)

    def __hash__(self) -> int:
        return hash(self._plain)

    def __reduce__(self) -> Any:
        return Prompt.without, (self._plain,)


def _copied(value: Any, depth: int = 8) -> Any:
    """With lists and dicts of its own, since a template can change those that it is given."""
    if depth and type(value) is dict:
        return {key: _copied(item, depth - 1) for key, item in value.items()}
    return [_copied(item, depth - 1) for item in value] if depth and type(value) is list else value
