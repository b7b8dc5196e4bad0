"""Sentences, and whether one says a phrase or denies it."""

import re
from collections.abc import Iterator
from typing import cast

NEGATION = re.compile(r"\b(?:no|not|never|nothing|cannot|dont|avoid)\b|n't\b")
CONSENT = r"(?:approval|permission|confirmation|consent|go-ahead|green light|sign-off|ok|okay)"
VERBS = (
    r"(?:fix|try|retry|rerun|run|execute|apply|create|write|add|make|build|implement|update|change"
    r"|edit|rename|move|install|delete|remove|clean|commit|deploy|delegate|skip|ignore|use|save"
    r"|push|merge|rebase|undo|revert|restore|replace|refactor|simplify|address|resolve|drop|put"
    r"|switch|extract|split|convert|migrate|bump|upgrade|generate|set|enable|disable|adjust|port"
    r"|include|import|inline|wrap|bring|link|post|reply|respond|format|finish|handle|tackle|log"
    r"|print|document|combine|consolidate|copy|mark|stash|pull|publish|rewrite|redo|correct"
    r"|patch|open|start|restart|squash)"
)
# Words of English that say nothing of the work.
COMMON_WORDS = frozenset(
    re.findall(
        r"\S+",
        "a an the this that these those it its it's them they i i'm i'd i'll me my we us our you "
        "your and or but if so to of in on at by for from with as is are was be has have does did "
        "not don't can could would should will please just now then too all some there here what "
        "how why when which let's yes ok thanks shall may",
    )
)
_IN_OTHER_LANGUAGES_TOO = {"a", "an", "i", "me", "in", "on", "so", "as", "was", "will", "to", "ok"}
_FEWEST_WORDS = 3
_QUOTATION = re.compile(r""""[^"]*+"|`[^`]*+`|(?<!\w)'[^']{1,200}'(?!\w)""")
# In "no, roll it back", the "no" is to what was done, and the order counts. "No rollback" refuses.
_NO_BEFORE_REVERTING = re.compile(
    r"(?i)\A\s*+(?:no|nope|nah)(?: ?[,.!;:-] ?| (?=let|just|\w++ (?:it|th[aeio]\w++)\b))"
    r"(?=(?:(?:please|just|let['\u2019]?s) ){0,2}"
    r"(?:revert|undo|roll ?back|roll(?=(?: \w++){1,2} back\b))"
    r"(?: (?:it|that|this|them|those|everything|(?:the|your) changes?))?(?: all)?(?: back)?"
    r"(?: please)?(?:[,.!](?!\w)|\s*+\Z))"
)
_ROLL_BACK = re.compile(
    r"(?<![\w:/.-])roll(ing)?(?:((?: [\w./`-]{1,80}){1,3}?) | ?)back(?![\w/-]|\.\w)"
)


def in_plain_words(text: str) -> str:
    """The text in lower case, with one kind of apostrophe, and "revert it" for "roll it back"."""
    return _ROLL_BACK.sub(r"revert\1\2", text.lower().replace("\u2019", "'"))


def sentences(text: str) -> Iterator[str]:
    """The sentences of a message in lower case, without code blocks and Markdown marks."""
    prose = in_plain_words(" \n".join(text.split("```")[::2]).replace("*", ""))
    for sentence in re.split(r"(?<=[.!?;])\s|\n", prose):
        if sentence := " ".join(sentence.split()).lstrip("#>-_ ").rstrip("_"):
            yield sentence


def own_words(text: str) -> list[str]:
    """A user's sentences without what they quote, such as the text that a file should hold."""
    return [_QUOTATION.sub('""', s) for s in sentences(_NO_BEFORE_REVERTING.sub("", text))]


def clauses(sentence: str) -> list[str]:
    """The parts of a sentence that could each be an answer or an order."""
    parts = re.split(r"[,:(\u2014] ?| -+>? |\.{3} ?| (?=but |so |because |since |then )", sentence)
    return [part.strip() for part in parts if part.strip()]


def is_foreign(text: str) -> bool:
    """Whether a message seems not to be in English, so that no pattern here can read it."""
    said = " ".join(own_words(text[:2_000]))
    letters = [character for character in said if character.isalpha()]
    if sum(not letter.isascii() for letter in letters) * 5 > len(letters):
        return True
    words = re.findall(r"(?<!\S)[^\W\d][\w']*+(?=[.,:!?]?(?!\S))", said)
    english = sum(w in COMMON_WORDS and w not in _IN_OTHER_LANGUAGES_TOO for w in words)
    if len(set(words)) < _FEWEST_WORDS or re.match(rf"/|{VERBS}\b", said):
        return False
    return english * 20 < len(words)


def says(phrase: re.Pattern[str], sentence: str) -> bool:
    """Whether the sentence has the phrase, with no negation in the few words before it."""
    return any(not is_negated(match) for match in phrase.finditer(sentence))


def is_negated(match: re.Match[str]) -> bool:
    before = match.string[max(0, match.start() - 80) : match.start()]
    clause = re.split(r"[,:(\u2014]| - | but | so ", before)[-1]
    return bool(NEGATION.search(" ".join(clause.split()[-4:])))


class _Uncompiled:
    def __init__(self, pattern: str, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> object:
        setattr(self, name, method := getattr(re.compile(*self._arguments), name))
        return method


def phrasing(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """A pattern that is compiled when it is first used. They are long, and many runs use none."""
    return cast(re.Pattern[str], _Uncompiled(pattern, flags))
