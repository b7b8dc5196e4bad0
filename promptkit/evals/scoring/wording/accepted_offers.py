"""Whether a reply that is no plain yes asks for the very thing that the agent offered.

The reply is compared with the offer, clause by clause. So the words that count are the agent's
own, and need be on no list.
"""

import re
from difflib import get_close_matches
from typing import NamedTuple

from promptkit.evals.scoring.wording.answers import ordered, without_filler
from promptkit.evals.scoring.wording.requests import (
    COMMON_WORDS,
    NEGATION,
    VERBS,
    clauses,
    hands_over,
    offers_choice,
    own_words,
    phrasing,
    sentences,
    suggests,
)

# These say only that something is to be done, and leave it to the offer to say what.
_ADOPTS = phrasing(
    r"(?:do|try|use|take|pick|choose|handle|tackle|address|implement|apply|start(?: with| on)?"
    r"|(?:go|stick|proceed|continue) (?:with|for)|follow|work on|fix)\b"
)
_GETS_IT_DONE = ("handle", "tackle", "address", "implement", "apply")
_PREFERS = phrasing(
    r"i(?:'d| would)? (?:prefer|like|vote for|pick|choose|go with) (?!to )(.*)"
    r"|(.*) (?:(?:would be|is|sounds|seems|looks) (?:great|good|fine|best|better|awesome|nice|ok)"
    r"|works(?: for me)?|it is|please)\W*+$"
)
# Too common to show, alone, that two sentences speak of the same work.
_VAGUE = {"add", "make", "create", "write", "update", "change", "use", "run", "do", "move", "put"}
_EMPTY = {"only", "first", "again", "both", "one", "approach", "option", "way", "via", "up", "yeah"}
_DEPARTS = phrasing(r"\b(?:rather|also|another|different)\b")
_HOLDS_BACK = phrasing(
    r"\b(?:instead|later|tomorrow|after|once|when|if|unless|until|myself|i will)\b| or .*\?$"
)
_DOES_NOTHING = phrasing(r"(?:leave|keep|skip|stop|wait|hold|explain|tell|show|describe|report)\b")
_REFERS_BACK = phrasing(r"\w+ (?:it|that|this|them|these|those|both|the \w+)\W*+$")
_BY_PRONOUN = phrasing(r"\w+ (?:it|them|these|those|both)\b")
_NAMES_THE_WORK = phrasing(r"\b(?:me to|i can|(?:shall|should) i) \w+ (?!it\b|th[aeio][ts]\w?\b)")
# Where a verb stands in an offer: at the start of a sentence or an option, or after these words.
_OFFERED_VERB = phrasing(
    r"(?:^(?:\w[.)] )?|\b(?:to|can|could|should|would|i|we|i'll|i'd|or|and|then|suggest|recommend"
    r"|consider) )(?=(?:(?:also|just|now|first) )?(\w++))"
)
_ORDINALS = {"first": "1", "second": "2", "third": "3"}
_OPTION_NUMBER = phrasing(
    r"(?<![\w./-])(?:\d\b(?! (?!and|please|first|only|for|is)\w)|[a-d](?=[.,!]?(?: |$))(?! \w)"
    r"|(?<=the )(?:first|second|third)\b)"
)
_OPTION_LINE = phrasing(r"(?m)^[#* ]{0,9}(?:option )?([1-9a-d])(?:[.):] |[.):]?\*)")
_MOST_SENTENCES, _MOST_CLAUSES, _MOST_WORDS_OF_A_PICK = 16, 6, 3
_TYPO = 0.82


class _Work(NamedTuple):
    """The words in which the agent offered some work."""

    stems: set[str]
    verbs: set[str]
    was_asked: bool
    is_choice: bool


def takes_up(offer: str, reply: str, *, was_asked: bool) -> bool:
    """Whether the reply opens by asking for the offered work, or for one of the options.

    Unless the user `was_asked`, only the sentences that suggest work count as the offer.
    """
    opening = [sentence[:1_000] for sentence in own_words(reply)[:2]]
    said = list(sentences(offer[-8_000:]))[-_MOST_SENTENCES:]
    if opening and (command := re.match(r"/[a-z][\w:-]*+", opening[0])):
        named = (s for s in said if re.search(rf"{command[0]}(?![\w:/-])", s))
        return any(s.startswith(("`", "/")) or suggests(s) or hands_over(s) for s in named)
    work = _work_in(said, was_asked)
    for number, sentence in enumerate(opening):
        if _HOLDS_BACK.search(sentence):
            break
        parts = [part for part in clauses(sentence) if without_filler(part)][:_MOST_CLAUSES]
        if work.is_choice and number == 0 and parts and _picks(parts, work):
            return True
        for part in parts:
            if _DEPARTS.search(part):
                return False
            if _orders(part, work):
                return True
    return False


def _work_in(said: list[str], was_asked: bool) -> _Work:
    offered = [s for s in said if hands_over(s) or (not was_asked and suggests(s))]
    is_open = any(map(offers_choice, said[-3:]))
    is_choice = was_asked and (is_open or any(" or " in sentence for sentence in offered))
    if was_asked and (is_open or not any(map(_NAMES_THE_WORK.search, offered))):
        # "Shall I proceed?" and "Which one?" speak of what stands around them.
        offered = said
    verbs = " ".join(verb for sentence in offered for verb in _OFFERED_VERB.findall(sentence))
    return _Work(_stems(" ".join(offered)), _stems(verbs), was_asked, is_choice)


def _orders(clause: str, work: _Work) -> bool:
    order = ordered(clause) or _mistyped_order(clause, work)
    if not order or _DOES_NOTHING.match(order) or NEGATION.search(order):
        return False
    return any(_is_offered(job, work) for job in order.split(" and ") if job)


def _is_offered(job: str, work: _Work) -> bool:
    verb = job.partition(" ")[0].strip(".,!?")
    adopts = _ADOPTS.match(job)
    wanted = _stems(job[adopts.end() if adopts else len(verb) :])
    has_verb = bool(_stems(verb) & work.verbs)
    if not (has_verb or adopts):
        return False
    if has_verb and (_REFERS_BACK.match(job) or (verb not in _VAGUE and len(wanted) <= 1)):
        return True
    if work.was_asked and _BY_PRONOUN.match(job) and (has_verb or verb in _GETS_IT_DONE):
        return verb not in _VAGUE
    if work.is_choice and wanted & work.stems:
        # The user has to tell the options apart, and does so in words of their own too.
        return len(wanted & work.stems) * 2 >= len(wanted) or (has_verb and verb not in _VAGUE)
    return _mostly(wanted, work.stems)


def _mistyped_order(clause: str, work: _Work) -> str | None:
    """An order whose verb is the agent's, or is a letter or so away from a known one."""
    order = without_filler(clause)
    verb, _, rest = order.partition(" ")
    if not _BY_PRONOUN.match(order) or order.endswith("?"):
        return None
    if _stems(verb) & work.verbs:
        return order
    meant = get_close_matches(verb, re.findall(r"\w{6,}", VERBS), n=1, cutoff=_TYPO)
    return f"{meant[0]} {rest}" if meant else None


def _picks(parts: list[str], work: _Work) -> bool:
    """Whether a sentence names an option: "Redis would be great", or no more than "Redis"."""
    clause = without_filler(parts[0])
    if clause.endswith("?") or NEGATION.search(clause) or _DOES_NOTHING.match(clause):
        return False
    if liked := _PREFERS.match(clause):
        return _mostly(_stems(liked[1] or liked[2] or ""), work.stems)
    named = _stems(clause)
    is_alone = not parts[1:] or parts[1].startswith(("since ", "because "))
    is_bare = is_alone and len(clause.split()) <= _MOST_WORDS_OF_A_PICK
    return is_bare and bool(named) and named <= work.stems


def without_other_options(offer: str, reply: str) -> str:
    """The offer less the numbered options that the reply passes over, if it picks by number."""
    opening = without_filler(next(iter(own_words(reply)), ""))
    picked = {_ORDINALS.get(word, word) for word in _OPTION_NUMBER.findall(opening)}
    if not picked & set(_OPTION_LINE.findall(offer.lower())):
        return offer
    kept, number = [], None
    for line in offer.splitlines():
        if option := _OPTION_LINE.match(line.lower()):
            number = option[1]
        elif line.endswith("?"):
            number = None
        if number is None or number in picked:
            kept.append(line)
    return "\n".join(kept)


def _mostly(wanted: set[str], offered: set[str]) -> bool:
    return len(wanted & offered) * 2 > len(wanted)


def _stems(text: str) -> set[str]:
    """The words that say something of the work. A path counts whole, and numbers do not count."""
    words = set(re.findall(r"[^\W\d]\w*+(?:[./'-]\w++)*+", text)) - COMMON_WORDS - _EMPTY
    stems = (re.sub(r"(?<=...)(?:ing|e?s|e)$", "", word) for word in words)
    return {"revert" if stem == "undo" else stem for stem in stems}
