"""The prompts that disagree with their pins."""

from collections.abc import Iterator
from typing import Literal

import attrs

from promptkit.pins.lockfile import Pin


@attrs.frozen(kw_only=True)
class Drift:
    """A prompt and its pin that disagree. The side that does not exist is None."""

    prompt: str
    state: Literal["changed", "unpinned", "orphaned"]
    pinned_sha256: str | None
    pinned_size: int | None
    sha256: str | None
    size: int | None
    settings_changed: bool
    """Or the variables did."""
    aspects: tuple[str, ...] = ()
    """Which of text, settings, variables, tools, optional packs and selection changed."""

    def summary(self) -> str:
        if self.state == "unpinned":
            return "has no pin"
        if self.state == "orphaned":
            return "is pinned, but no longer exists"
        clauses = []
        if (self.pinned_sha256, self.pinned_size) != (self.sha256, self.size):
            clauses.append(
                f"{self.pinned_sha256:.12} -> {self.sha256:.12}, "
                f"{self.pinned_size:,} -> {self.size:,} bytes"
            )
        clauses += [f"{aspect} changed" for aspect in self.aspects if aspect != "text"]
        return ", ".join(clauses)


def find_drift(pinned: dict[str, Pin], current: dict[str, Pin]) -> Iterator[Drift]:
    for name in sorted(pinned | current):
        old, new = pinned.get(name), current.get(name)
        aspects = old.differences(new) if old and new else ()
        if aspects or not (old and new):
            yield Drift(
                prompt=name,
                state="changed" if old and new else "orphaned" if old else "unpinned",
                pinned_sha256=old.identity.sha256 if old else None,
                pinned_size=old.size if old else None,
                sha256=new.identity.sha256 if new else None,
                size=new.size if new else None,
                settings_changed="settings" in aspects or "variables" in aspects,
                aspects=aspects,
            )
