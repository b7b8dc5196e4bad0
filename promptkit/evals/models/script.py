"""Scripted replies, which stand in for a model so that an eval can run offline."""

import collections
import operator

import attrs

from promptkit.errors import raise_errors
from promptkit.evals.models.chat import Call, Reply, Request, model_error
from promptkit.files.fields import Field
from promptkit.files.text import sha256


@attrs.frozen
class Script:
    """Lists of replies, each for the conversations whose first message has its text."""

    conversations: tuple[tuple[str, tuple[Reply, ...]], ...] = attrs.field(eq=False)
    file: str
    sha256: str

    async def check(self) -> None:
        pass

    async def complete(self, request: Request) -> Reply:
        opening = str(request.turns[0])
        step = sum(isinstance(turn, Reply) for turn in request.turns)
        replies = next((replies for when, replies in self.conversations if when in opening), ())
        if step >= len(replies):
            raise model_error(
                f"{self.file} has no reply {step + 1} for {opening[:60]!r}",
                "Add a conversation whose `when` is part of that message, with enough replies.",
            )
        return replies[step]

    async def close(self) -> None:
        pass


def read_script(text: str, file: str) -> Script:
    document = Field.parse(text, file)
    document.entries(("conversations",))
    conversations = []
    for entry in document["conversations"].items():
        entry.entries(("when", "replies"))
        replies = tuple(_read_reply(step, f) for step, f in enumerate(entry["replies"].items()))
        conversations.append((entry["when"].text() or "", replies))
    if not conversations:
        document.complain("has no conversations", "Write `conversations: [{replies: [Hello.]}]`.")
    raise_errors(document.problems)
    return Script(tuple(conversations), file, _digest(conversations))


def _digest(conversations: list[tuple[str, tuple[Reply, ...]]]) -> str:
    """Stored trials are found by it, so it keeps this form whatever fields `Reply` gains."""
    fields = ("text", "calls", "cut_off", "input_tokens", "output_tokens", "cached_tokens", "raw")
    hashed = collections.namedtuple("Reply", fields)  # type: ignore[misc]
    values = operator.attrgetter(*fields)
    return sha256(
        ascii(
            [(when, tuple(hashed(*values(r)) for r in replies)) for when, replies in conversations]
        )
    )


def _read_reply(step: int, field: Field) -> Reply:
    if not field.is_mapping:
        return Reply(field.text() or "")
    field.entries(("text", "calls"))
    calls: list[Call] = []
    for call in field["calls"].items():
        for tool, arguments in call.entries().items():
            calls.append(Call(f"call-{step}-{len(calls)}", tool, arguments.data() or {}))
    return Reply(field["text"].text() or "", tuple(calls))
