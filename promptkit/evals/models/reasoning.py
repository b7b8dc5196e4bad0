"""Telling a model's answer from the reasoning that some servers leave in its text."""

import re

import attrs

from promptkit.evals.transcript import Transcript

# These names also occur in ordinary answers, so they mark reasoning only at the start of one.
_OPENING = re.compile(
    r"""(?: \s* (?: <((?:\w+:)?think|thinking|thought|reasoning)> .*? (?: </\1> | \Z )
                  | ◁think▷ .*? (?: ◁/think▷ | \Z )
                  | \[THINK\] .*? (?: \[/THINK\] | \Z )
                  | <\|channel>thought .*? (?: <channel\|> | \Z )
                  | <\|channel\|>analysis .*? (?: <\|channel\|>final<\|message\|> | \Z )
        ) \s* )+""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_THINK = re.compile(
    r"""  (?P<quoted> ```.*?``` | `[^`\n]*` | "</?think>" )
        | <think> .*? (?: </think>\s* | \Z )
        | (?P<only_closed> </think>\s* )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


def without_reasoning(text: str) -> str:
    """The text without reasoning in tags. A tag that is quoted as code is part of the answer.

    A block that is never closed runs to the end. One that is never opened runs from the start,
    since some chat templates put the opening tag into the prompt.
    """
    if opening := _OPENING.match(text):
        text = text[opening.end() :]
    kept, position = [], 0
    for match in _THINK.finditer(text):
        if not match["quoted"]:
            kept.append(text[position : match.start()])
            position = match.end()
        if match["only_closed"]:
            kept.clear()
    return "".join(kept) + text[position:]


def answers_only(transcript: Transcript) -> Transcript:
    """The transcript as it is scored, whichever harness or release recorded it."""
    events = list(transcript.events)
    for index, message in transcript.messages():
        if message.role == "assistant":
            events[index] = attrs.evolve(message, text=without_reasoning(message.text))
    return attrs.evolve(transcript, events=tuple(events))
