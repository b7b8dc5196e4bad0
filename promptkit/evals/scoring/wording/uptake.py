"""Whether a reply that is no plain yes orders the very thing that the agent offered."""

import re

from promptkit.evals.scoring.wording.answers import ordered
from promptkit.evals.scoring.wording.prose import COMMON_WORDS, own_words, sentences
from promptkit.evals.scoring.wording.requests import hands_over

# Too common to show, alone, that two sentences speak of the same work.
_VAGUE = {"add", "make", "create", "write", "update", "change", "use", "run", "do", "move", "put"}
_DEPARTS = re.compile(r"\b(?:instead|rather|also|another|different)\b")
_REFERS_BACK = re.compile(r"\w+ (?:it|that|this|them|these|those|both|the \w+)\W*+$")
_MOST_SENTENCES = 12


def takes_up(offer: str, reply: str) -> bool:
    """Whether the reply opens with an order, in the words of the offer or of its options."""
    opening = next(iter(own_words(reply)), "")
    if not (order := ordered(opening)) or _DEPARTS.search(opening):
        return False
    said = list(sentences(offer))[-_MOST_SENTENCES:]
    offered = [sentence for sentence in said if hands_over(sentence)]
    if not any(re.search(r"\b(?:me to|i can|(?:shall|should) i) \w+ \w", s) for s in offered):
        # "Shall I proceed?" and "Which one?" speak of what stands around them.
        offered = said
    words = {stem for sentence in offered for stem in _stems(sentence)}
    verb = order.partition(" ")[0].strip(".,!?")
    wanted = _stems(order) - _stems(verb)
    if _stems(verb) & words:
        is_distinct = verb not in _VAGUE and len(wanted) <= 1
        if is_distinct or _REFERS_BACK.match(order):
            return True
    has_verb = verb == "do" or bool(_stems(verb) & words)
    return has_verb and len(wanted & words) * 2 > len(wanted)


def _stems(text: str) -> set[str]:
    words = re.findall(r"\w++(?:[./'-]\w++)*+", text)
    return {re.sub(r"(?<=...)(?:ing|e?s|e)$", "", w) for w in words if w not in COMMON_WORDS}
