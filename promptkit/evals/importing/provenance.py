"""Finding the pins of the prompts that a conversation recorded."""

import functools
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import attrs

from promptkit.compose.assembly import open_project
from promptkit.compose.header import find_frontmatter
from promptkit.compose.prompt import name_without, prompt_name
from promptkit.errors import PromptkitError, listing
from promptkit.evals.hosts.conversation import Conversation, RecordedPrompt
from promptkit.files.text import BOM, sha256
from promptkit.pins.which import History, Sighting

# Either is often a link to the other.
_PROJECT_FILES = ("claude.md", "agents.md")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)


@attrs.frozen(kw_only=True)
class Provenance:
    """The pins that have the text of one recorded prompt."""

    file: str | None
    """The project file's name; None for a system prompt."""
    exact: bool
    """Whether the recorded text has a pin's very bytes."""
    matches: tuple[Sighting, ...]
    rendered: bool = False
    """Whether it has only their fixed text, with something in place of each variable."""

    def __str__(self) -> str:
        place = self.file or "the system prompt"
        if not self.matches:
            return f"{place} is no prompt that this project has pinned"
        pins = listing(dict.fromkeys(map(_describe, self.matches)), most=3)
        among = "" if len(self.matches) == 1 else "one of "
        altered = "" if self.exact else ", apart from comments and white space"
        altered = ", with its variables filled in" if self.rendered else altered
        return f"{place} is {among}{pins}{altered}"


def trace_prompts(root: Path, conversations: Iterable[Conversation]) -> list[list[Provenance]]:
    """For each conversation, where its prompts come from."""
    history = functools.cache(lambda: History(root))
    trace = functools.cache(lambda prompt: _trace(root, history(), prompt))
    return [_telling([*map(trace, conversation.prompts)]) for conversation in conversations]


def _telling(traced: list[Provenance]) -> list[Provenance]:
    """Of system prompts without a pin, one is listed."""
    # A host records its own system prompt beside the user's.
    if any(found.matches and not found.file for found in traced):
        traced = [found for found in traced if found.matches or found.file]
    return list(dict.fromkeys(traced))


def _trace(root: Path, history: History, prompt: RecordedPrompt) -> Provenance:
    digest = sha256(prompt.text.encode(errors="replace"))
    templates = history.with_rendering(prompt.text)
    # Each rendering is another text, and a search among optional packs for each would be slow.
    with_hash = functools.partial(history.with_hash, whole_only=bool(templates))
    matches = with_hash(digest)
    if matches and not prompt.trimmed:
        return Provenance(file=prompt.file, exact=True, matches=matches)
    if prompt.file:
        essence = _essence(prompt.text)
        exported = set(_exported_as(root, prompt.file))
        matches += history.with_text(exported, lambda text: _essence(text) == essence)
    # Hosts trim what they read from a file, and most files end in one newline.
    matches = matches or with_hash(sha256(f"{prompt.text}\n".encode(errors="replace")))
    if templates and not matches:
        return Provenance(file=prompt.file, exact=False, matches=templates, rendered=True)
    exact = bool(matches) and all(match.sha256 == digest for match in matches)
    return Provenance(file=prompt.file, exact=exact, matches=tuple(dict.fromkeys(matches)))


def _exported_as(root: Path, file: str) -> Iterator[str]:
    """The prompts that may have become this file. Only their history is worth assembling."""
    project, files = open_project(root), (file.casefold(), *_PROJECT_FILES)
    for name, path in project.in_place.paths.items():
        if posixpath.basename(path).casefold() in files:
            yield name
    for name in project.profile_names:
        with suppress(PromptkitError):
            for export in project.as_written(name).exports:
                if posixpath.basename(export.path).casefold() in files:
                    yield prompt_name(export.profile, export.variant)


def _essence(text: str) -> list[str]:
    """The words of a project file that are left, whatever a host strips from it."""
    frontmatter = find_frontmatter(text)
    return _COMMENT.sub("", frontmatter.body if frontmatter else text.removeprefix(BOM)).split()


def _describe(pin: Sighting) -> str:
    facts = [pin.sha256[:12]]
    facts += [f"pinned by {c.id:.12} on {c.date}" for c in pin.pinned_by[:1]] or ["not committed"]
    if not pin.current:
        facts += [f"replaced by {c.id:.12}" for c in pin.replaced_by[:1]] or ["not pinned now"]
    return f"{name_without(pin.prompt, pin.without)} ({', '.join(facts)})"
