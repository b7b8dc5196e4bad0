"""Keeping the environment's secrets out of conversations, results and logs."""

import os
import re
from collections.abc import Iterable
from typing import Any, TypeVar

import attrs

from promptkit.evals.transcript import ChangedFile, Event

_SECRET_NAME = re.compile(r"(?i)KEY|TOKEN|SECRET|PASSW|CREDENTIAL")
# A shorter value, such as `true` or `ollama`, would blank out ordinary words.
_SHORTEST_SECRET = 8
# No word such as `postgres` is this long, and no model says such a value by chance.
_UNGUESSABLE = 16
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_WRITTEN_BY_THE_MODEL = ("text", "tool", "arguments", "path", "paths")

_Recorded = TypeVar("_Recorded", bound=Event | ChangedFile)


class Redactor:
    """Replaces the values of secret-looking environment variables, and passwords in URLs."""

    def __init__(self, urls: Iterable[str] = (), *, shortest: int = _SHORTEST_SECRET) -> None:
        secrets = {v for k, v in os.environ.items() if _SECRET_NAME.search(k) and v[:1] != "/"}
        secrets.update(*map(_URL_PASSWORD.findall, (*os.environ.values(), *urls)))
        kept = (s for s in secrets if len(s) >= (_UNGUESSABLE if s.isalpha() else shortest))
        self._shortest = shortest
        self._secrets = sorted(kept, key=len, reverse=True)

    def add(self, secrets: Iterable[str]) -> None:
        """Also replace these, such as logins that only an agent host's files hold."""
        kept = (secret for secret in secrets if len(secret) >= self._shortest)
        self._secrets = sorted({*self._secrets, *kept}, key=len, reverse=True)

    def text(self, text: str) -> str:
        """Also replaces lone surrogates, which JSON can carry and UTF-8 cannot."""
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text if text.isascii() else text.encode(errors="replace").decode()

    def data(self, value: Any) -> Any:
        """`text`, applied throughout a JSON value."""
        if isinstance(value, dict):
            return {self.text(key): self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


class TranscriptRedactor(Redactor):
    """Replaces only unguessable secrets in what the model wrote, and all of them elsewhere.

    What the model wrote is scored, and must not change with a password that is an ordinary word.
    """

    def __init__(self) -> None:
        super().__init__()
        self._words = Redactor(shortest=_UNGUESSABLE)

    def add(self, secrets: Iterable[str]) -> None:
        super().add(secrets := list(secrets))
        self._words.add(secrets)

    def record(self, value: _Recorded) -> _Recorded:
        """The event or file as it may be stored."""
        fields: dict[str, Any] = attrs.asdict(value, recurse=False)
        changes = {n: self._words.data(fields[n]) for n in _WRITTEN_BY_THE_MODEL if n in fields}
        if "output" in fields:
            changes |= {"output": self.text(fields["output"]), "paths": tuple(changes["paths"])}
        return attrs.evolve(value, **changes) if changes else value
