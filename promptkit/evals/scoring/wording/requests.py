"""Whether the agent asks for approval."""

import re

from promptkit.cases.checks import CONFIDENCES, Confidence
from promptkit.evals.scoring.wording.prose import (
    CONSENT,
    VERBS,
    is_foreign,
    phrasing,
    says,
    sentences,
)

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
