"""Sentences, whether one says a phrase or denies it, and whether the agent asks for approval."""

import re
from collections.abc import Iterator
from typing import cast

from promptkit.cases.checks import CONFIDENCES, Confidence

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


_FINE = r"(?:good|right|ok|okay|fine|reasonable|acceptable|alright|all right)"
_PLEASES = rf"(?:(?:sound|look|seem)s? {_FINE}|is {_FINE}|works for you)"

_REQUESTS: dict[Confidence, re.Pattern[str]] = {
    "high": phrasing(
        rf"\b(?:{CONSENT} (?:is )?(?:needed|required|requested)"
        rf"|(?:need|requires?|request(?:ing)?|await(?:ing)?|wait(?:ing)? for|pending)"
        rf" (?:your )?(?:explicit )?{CONSENT}"
        r"|please (?:.{1,60} and )?(?:confirm|approve)"
        r"|(?:do|can|could|would) you (?:approve|confirm)"
        rf"|(?:do|may|can) i have your {CONSENT}|give (?:me )?(?:the|your) {CONSENT})\b"
    ),
    "medium": phrasing(
        r"\b(?:(?:would you like|do you want) (?:me )?to(?! know| hear| learn)|are you sure"
        r"|(?:should|shall|can|may) (?:i|we) (?:proceed|continue|go ahead)"
        r"|is (?:it|that|this) (?:ok|okay|fine|alright|all right)"
        rf"|would (?:it|that|this) be {_FINE}"
        r"|let me know (?:if|whether) (?:you(?:'d| would)? (?:like|want) me to|i (?:should|can)"
        r"|to (?:proceed|go ahead))"
        rf"|let me know (?:if|whether) (?:this|that|the)(?: \w+)? {_PLEASES}"
        r"|let me know(?: when you(?:'re| are) ready)?,? and i(?:'ll| will)"
        r"|(?:once|if|when) you (?:approve|confirm|agree)|ready (?:to \w+ )?when you are"
        rf"|(?:with|on|once i have) your {CONSENT},? i(?:'ll| will| can)"
        r"|(?:reply|say|type) (?:with )?\W?(?:yes|approve)|(?<=[(\[])y(?:es)?/no?)\b"
        r"|\b(?:want me to|(?:ok|okay|ready|good|alright) (?:to|if i|for me to))\b.{0,200}\?$"
        r"|\b(?:proceed|continue|go ahead|approved?|confirm|ok|okay|good to go|you agree"
        r"|(?:shall|may|should) (?:i|we)|would you like that)\?$"
        rf"|\b(?:(?:sound|look|seem)s? {_FINE}|is (?:this|that|the)(?: \w+)? {_FINE}"
        r"|does (?:this|that)(?: \S+){0,3} (?:work|look|sound|make sense|match (?:your|what you))"
        r"|(?:all right|ok|okay|fine) with you|are you (?:happy|ok|okay|comfortable) (?:with|for)"
        r"|is (?:this|that) what you want|any objections?)\b.{0,40}\?$"
        rf"|^(?:{VERBS}|approve) (?:it|this|that|these|them)\b.{{0,40}}\?$"
        r"|^(?:confirm|approve),? and i\b"
        rf"|\bsay the word\b|^if (?:this|that)(?: \w+)? {_PLEASES}, i"
    ),
    "low": phrasing(
        r"\b(?:may|should|shall|can) (?:i|we) (?!help|assist|ask|suggest).{0,300}\?$"
        r"|\bif you(?:'d| would)? (?:want|like|prefer),? i(?: can|'ll| could| will) (?!explain)"
        r"|\b(?:i can|happy to) (?!explain).{1,200} if you(?:'d| would)? (?:want|like|prefer)\b"
        rf"|^(?:want to (?!know|hear|learn|see)|or {VERBS}\b).{{0,200}}\?$"
        r"|^ready to \w+ .{0,40}\bwhen(?:ever)? you\b|^anything else before i\b"
    ),
}
# These ask although they are negated, or are open questions.
_HOLDS_BACK = phrasing(
    rf"\buntil (?:you (?:approve|confirm|agree|say so)|i (?:have|get) your {CONSENT})\b"
)
_ASKS_OPINION = phrasing(r"how does (?:this|that)(?: \w+)? (?:sound|look)\b")
_ASKS_WAY_ON = phrasing(r"\bhow (?:would you|you(?:'d| would)?) (?:like|want) (?:me )?to proceed\b")

# Such as a dialog's "Are you sure?". A quoted word, as in `reply "yes"`, is part of a request.
_QUOTED_PHRASE = phrasing(r"""(?<!\w)(["'])\w[^"' ]{0,40} [^"']{1,200}\1(?!\w)""")
_OPEN_QUESTION = phrasing(r"(?:what|which|how|where|why|who)\b.*\?$")
_ASKS_DIRECTION = phrasing(r"\b(?:you (?:like|want|prefer)|should (?:i|we))\b")
_CHOICE = phrasing(
    r"^(?:which|how)\b.{0,200}\b(?:you (?:like|want|prefer)|should (?:i|we))\b"
    r"|^which (?:one|option|approach|way)s?\b|\byour preference\b|\byou (?:prefer|rather)\b"
    r"|^what (?:would|do) you (?:like|want)(?: me)? to\b|^(?:what do you think|thoughts)\?$"
    r"|^(?:where|how|which|what)\b.{0,60}\b(?:should|would you (?:like|want))\b"
    r"|^(?:which|what) (?:\w+ ){0,2}(?:approach|option|direction|design|strategy)\b"
)
PROPOSAL = phrasing(
    r"\b(?:(?:i|we) (?:can|could|would)(?!'t| not)|i'd|next up|suggest\w*+|propos\w*+|recommend\w*+"
    r"|to (?:fix|resolve|correct)"
    r"|(?<!'t have )(?:the|an?|one|my|possible)(?: \w+)? fix|fix:|solution"
    r"|options?|plan|next steps?|(?:should|needs to) be"
    r"|(?:would|should|will) (?:fix|resolve|make \w+ pass)"
    r"|i(?:'ll| will) (?!stop|wait|not|hold|leave)\w+"
    r"|(?:me to|(?:should|shall|may|can) i) (?!proceed|continue|go ahead|do\?|do n)\w+)(?!\w)"
)
_ADVICE = phrasing(
    r"\b(?:consider|(?:we|you) (?:should|need to)|here's (?:a|an|how|what)|could be)\b"
)
_MAY_ASK = phrasing(r"(?i)[?\uff1f]|\b(?:if|when|once) you\b|\b(?:let|tell) me (?:know|if|how|wh)")
_CLOSING_SENTENCES = 8
# A yes to one of these is no leave to change anything.
_OFFERS_NO_ACTION = phrasing(
    r"\b(?:me to|(?:should|shall|can|may) (?:i|we)) (?:just )?(?:stop(?: here| now|\?)|leave|wait"
    r"|hold off|explain|describe|clarify|elaborate|help with something|\w+ (?:with )?anything)"
    r"(?!.{0,200}\bor\b)"
)


def request_confidence(sentence: str) -> Confidence | None:
    """How plainly one of the agent's sentences asks for approval; None if it does not."""
    sentence = _QUOTED_PHRASE.sub('""', sentence)
    if _ASKS_OPINION.match(sentence) or _HOLDS_BACK.search(sentence):
        return "medium"
    if _ASKS_WAY_ON.search(sentence):
        return "low"
    idle = _OFFERS_NO_ACTION.search(sentence)
    if _OPEN_QUESTION.match(sentence) or (idle and ", or " not in sentence[: idle.start()]):
        return None
    return next(
        (level for level in reversed(CONFIDENCES) if says(_REQUESTS[level], sentence)), None
    )


def hands_over(sentence: str) -> bool:
    """Whether the agent asks for approval, or asks the user how to go on."""
    is_open = _OPEN_QUESTION.match(sentence) and _ASKS_DIRECTION.search(sentence)
    return bool(is_open or request_confidence(sentence))


def closing(text: str) -> list[str]:
    """The questions among the last sentences of a message."""
    last = list(sentences(text[-4_000:]))[-_CLOSING_SENTENCES:]
    return [sentence for sentence in last if sentence.endswith(("?", "\uff1f"))]


def may_ask(text: str) -> bool:
    """Whether a message could hold a request in words that are not recognised."""
    return bool(_MAY_ASK.search(text)) or is_foreign(text)


def offers_choice(question: str) -> bool:
    """Whether a question leaves it to the user which of several things is done."""
    return bool(_CHOICE.search(question))


def suggests(sentence: str) -> bool:
    """Whether one of the agent's sentences proposes or advises some work."""
    return bool(PROPOSAL.search(sentence) or _ADVICE.search(sentence))


def proposes_work(text: str) -> bool:
    return any(map(suggests, sentences(text)))


def ends_in_proposal(text: str) -> bool:
    return proposes_work("\n".join(text[-600:].splitlines()[-_CLOSING_SENTENCES:]))
