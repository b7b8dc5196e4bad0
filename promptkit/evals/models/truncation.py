"""Noticing that a server read less than it was sent. Ollama drops text without saying so."""

import functools
import json
from collections.abc import Sequence

from promptkit.evals.models.chat import Reply, Request, ToolResult, Turn

# No server has a context this small. A lower count is a stub, or leaves cached tokens out.
_SMALLEST_CONTEXT = 256
# A chat template may word a message differently once it is no longer the last.
_SLACK = 32


def cut_prompt(request: Request, read: int | None) -> str | None:
    """How it shows that the server cut the request, of which it counted `read` tokens."""
    if read is None or read < _SMALLEST_CONTEXT:
        return None
    texts = [request.system, *(t if isinstance(t, str) else t.text for t in request.turns)]
    # No tokenizer makes fewer tokens than words. A count that is exactly a usual context size
    # is suspect sooner.
    characters = sum(map(len, texts))
    is_context_size = read >= 2048 and (read & (read - 1) == 0 or read & (read + 1) == 0)
    words = _prompt_words(request.system) + sum(len(text.split()) for text in texts[1:])
    if read < 0.9 * words or (is_context_size and read < characters / 5):
        return f"read only {read:,} tokens of {words:,} words: the prompt was cut"
    return None


def dropped_messages(request: Request, read: int | None, context: int | None) -> str | None:
    """How it shows that the server left out earlier messages. `context` is its size, if known."""
    start = _comparable_reply(request.turns)
    if start is None or read is None:
        return None
    before, added = request.turns[start], " ".join(map(_text, request.turns[start:]))
    if not isinstance(before, Reply) or (before.input_tokens or 0) < _SMALLEST_CONTEXT:
        return None
    counted = before.input_tokens or 0
    if context and counted + len(added.encode(errors="replace")) / 3 > context:
        return f"has a context of {context:,} tokens, which the conversation fills"
    words = len(added.split())
    # A count that never changes is a stub's, and one without the tools is lower for that reason.
    if request.may_call_tools and read != counted and read < counted + 0.9 * words - _SLACK:
        return (
            f"read {counted:,} tokens, and {read:,} once {words:,} words were added: "
            "it dropped messages"
        )
    return None


@functools.lru_cache(maxsize=16)
def _prompt_words(prompt: str) -> int:
    return len(prompt.split())


def _comparable_reply(turns: Sequence[Turn]) -> int | None:
    """The index of the latest reply whose whole input the server should still be reading.

    Servers rightly drop a turn's reasoning once the user speaks again. So after that, it is the
    first reply of the turn before.
    """
    replies = (i for i in range(len(turns) - 1, 0, -1) if isinstance(turns[i], Reply))
    if isinstance(turns[-1], ToolResult):
        return next(replies, None)
    return next((i for i in replies if isinstance(turns[i - 1], str)), None)


def _text(turn: Turn) -> str:
    if isinstance(turn, Reply):
        arguments = (call.arguments for call in turn.calls if isinstance(call.arguments, dict))
        return " ".join((turn.text, *(json.dumps(a, ensure_ascii=False) for a in arguments)))
    return turn if isinstance(turn, str) else turn.text
