"""Names for new profiles and fragments, from their paths, headings, tags or first words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePosixPath

HEADER = "header"
BODY = "body"
SHARED = "shared"

_LONGEST = 40
_LONGEST_PROFILE = 90
_DEVICES = r"con|prn|aux|nul|com\d|lpt\d"
# Windows cannot store the first. Agent hosts would read the others as instructions of their own.
_SPECIAL = re.compile(rf"{_DEVICES}|agents|claude|gemini|skill")
_FILLER = re.compile(
    r"(?m)^\s*(?:```|~~~).*|https?://\S+|\b(?:a|an|the|of|to|in|on|is|are|and|this|you|your)\b",
    re.IGNORECASE,
)


class Names:
    """Hands out names that differ from each other in more than letter case."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {name.casefold() for name in taken}
        self._repeats: Counter[str] = Counter()

    def claim(self, wanted: str) -> str:
        """`wanted`, or if that is taken, the same with a number."""
        name = wanted
        while name.casefold() in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}-{self._repeats[wanted] + 1}"
        self._taken.add(name.casefold())
        return name


def profile_name(path: str) -> str:
    """`claude-agents-reviewer` for `.claude/agents/reviewer.md`. A long path loses its start."""
    words = _words(str(PurePosixPath(path).with_suffix("")))
    while len(words) > 1 and len("-".join(words).encode()) > _LONGEST_PROFILE:
        del words[0]
    name = "-".join(words).encode()[:_LONGEST_PROFILE].decode(errors="ignore")
    return f"{name}-prompt" if re.fullmatch(_DEVICES, name) else name or "prompt"


def section_name(text: str, title: str | None, *, is_first: bool, within: str | None = None) -> str:
    """The name of a stretch of a prompt, which may start `within` the section of that title."""
    if title:
        return _usable(_slug(title))
    if is_first:
        return "intro"
    context = _slug(within or "", words=2)
    return _usable(_slug(f"{context} {_slug(text, words=3 if context else 4)}"))


def shared_name(text: str) -> str:
    """A name that has to speak for itself, far from the prompts that use it.

    A heading such as "Notes" says too little, so the words below it are added.
    """
    heading = re.match(r"\s*#+ (.*)", text)
    if heading and len(_words(heading[1])) > 2:
        return _usable(_slug(heading[1]))
    words = {word: None for word in _words(_FILLER.sub(" ", text[:500])) if not word.isdigit()}
    return _usable(_slug(" ".join(words), words=6))


def title_of(text: str) -> str | None:
    """The heading or tag that `text` starts with."""
    found = re.match(r"\ufeff?\s*(?:#{1,6} (.*)|<([A-Za-z_][\w.:-]*))", text)
    return found[1] or found[2] if found else None


def _usable(stem: str) -> str:
    return f"{stem}-section" if _SPECIAL.fullmatch(stem) else stem or "section"


def _slug(text: str, *, words: int = 7) -> str:
    found = _words(re.sub(r"\]\([^)]*\)|^\W*\d+[.)]\s", "", text[:500]))[:words]
    while len(found) > 1 and len("-".join(found)) > _LONGEST:
        found.pop()
    return "-".join(found)[:_LONGEST]


def _words(text: str) -> list[str]:
    """In lower case. Latin letters lose their accents; other scripts stay."""
    text = unicodedata.normalize("NFKD", re.sub(r"['\u2019]", "", text.lower()))
    text = re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", text)
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text))
