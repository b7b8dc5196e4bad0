"""Keeping the environment's secrets out of conversations, results and logs."""

import functools
import html
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus, unquote

import attrs

from promptkit.evals.transcript import ChangedFile, Event

REDACTED = "[redacted]"

_PASSWORD_NAME = re.compile(r"(?i)(?:SECRET(?:_KEY)?|(?<!BY)PASS(?:WORD|WD|PHRASE|CODE)?|_PWD?)$")
# These also name values that are no secret, as in SORT_KEY and MAX_TOKENS.
_KEY_NAME = re.compile(
    r"(?i)KEY|TOKEN|SECRET|PASSW|CRED|COOKIE|WEBHOOK|AUTHORIZATION|CONNECTION_?STRING|AUTH$"
    r"|(?<![A-Z])(?:PAT|PASS|DSN|JWT|SAS|SALT|BEARER)(?![A-Z])"
)
_ABOUT_A_KEY = re.compile(
    r"(?i)TOKENIZER|_(?:NAME|TYPE|REGION|THRESHOLD|RATE)$|(?:TOKEN|AUTH)_(?:UR[IL]|ENDPOINT)$"
)
_PATH_NAME = re.compile(r"(?i)_(?:FILE|PATH|DIR)$")
# How the keys of well-known services begin. They are secrets under any name.
_KEY_VALUE = re.compile(
    r"(?:sk[-_]|gh[opsur]_|github_pat_|glpat-|xox[abp]-|hf_|AKIA|AIza|eyJ)\S{16}|-----BEGIN .*KEY"
)
# A token may also stand in place of the user's name.
_URL_PASSWORD = re.compile(r"://(?:[^/\s:@]*:|(?=[\w-]{16}))([^/\s@]+)@")
# A setting inside a value: in a query, a connection string, JSON or a list of headers.
_SETTING = re.compile(r"""(?<![\w-])([\w-]++)(?:=|": *")([^&;,"\s]+)|(Bearer) ([^",\s]+)""")
# What containers for development start with. Tools print these words for other reasons.
_DEFAULT_PASSWORDS = ("postgres", "password", "changeme", "database", "rabbitmq", "wordpress")
# A shorter value, such as `true` or `ollama`, would blank out ordinary words.
_SHORTEST_SECRET = 8
# No word such as `postgres` is this long, and no model says such a value by chance.
_UNGUESSABLE = 16
_RANDOM_PART = re.compile(rf"[\w+/=-]{{{_UNGUESSABLE},}}")
_WRITTEN_BY_THE_MODEL = ("text", "tool", "arguments", "path", "paths")

_Recorded = TypeVar("_Recorded", bound=Event | ChangedFile)


class Redactor:
    """Replaces the values of secret-looking environment variables, and passwords in URLs."""

    def __init__(self, urls: Iterable[str] = (), *, follows_environment: bool = False) -> None:
        """Follow it where the user's code runs, which may load more, as from a .env file."""
        self._secrets: dict[str, bool] = {}
        """Each spelling of each, longest first, and whether a model may say it by chance."""
        self._add_environment(urls)
        self._environment = dict(os.environ) if follows_environment else None

    def add(self, secrets: Iterable[str]) -> None:
        """Also replace these, such as logins that only an agent host's files hold."""
        self._keep((secret, len(secret) < _UNGUESSABLE) for secret in secrets)

    def text(self, text: str, *, by_a_model: bool = False) -> str:
        """Also replaces lone surrogates, which JSON can carry and UTF-8 cannot.

        What a model wrote is scored, and must not change with a key that is an ordinary phrase.
        """
        for secret, is_guessable in self._secrets.items():
            if not (by_a_model and is_guessable):
                text = text.replace(secret, REDACTED)
        return text if text.isascii() else text.encode(errors="replace").decode()

    def data(self, value: Any, *, by_a_model: bool = False) -> Any:
        """`text`, applied throughout a JSON value."""
        clean = functools.partial(self.data, by_a_model=by_a_model)
        if isinstance(value, dict):
            return {clean(key): clean(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [clean(item) for item in value]
        return self.text(value, by_a_model=by_a_model) if isinstance(value, str) else value

    def catch_up(self) -> None:
        if self._environment is not None and (now := dict(os.environ)) != self._environment:
            self._add_environment()
            self._environment = now

    def record(self, value: _Recorded, *, by_a_model: bool = True) -> _Recorded:
        """The event or file as it may be stored."""
        self.catch_up()
        fields: dict[str, Any] = attrs.asdict(value, recurse=False)
        written = {name: fields[name] for name in _WRITTEN_BY_THE_MODEL if name in fields}
        changes = self.data(written, by_a_model=by_a_model)
        if str(changes).count(REDACTED) > str(written).count(REDACTED):
            changes["redacted"] = True
        if "output" in fields:
            changes |= {"output": self.text(fields["output"]), "paths": tuple(changes["paths"])}
        return attrs.evolve(value, **changes) if changes else value

    def _add_environment(self, urls: Iterable[str] = ()) -> None:
        variables = (*os.environ.items(), *(("", url) for url in urls))
        self._keep(found for name, value in variables for found in _secrets_in(name, value))

    def _keep(self, secrets: Iterable[tuple[str, bool]]) -> None:
        known = dict(self._secrets)
        for secret, is_guessable in secrets:
            for spelling in _spellings(secret) if len(secret) >= _SHORTEST_SECRET else ():
                known[spelling] = is_guessable and known.get(spelling, True)
        self._secrets = dict(sorted(known.items(), key=lambda entry: -len(entry[0])))


def _secrets_in(name: str, value: str) -> Iterator[tuple[str, bool]]:
    """Each secret in a variable, and whether a model may say it by chance."""
    value = value.strip()
    passwords = _URL_PASSWORD.findall(value)
    found = [(password, True) for password in (*passwords, *map(unquote, passwords))]
    for setting in _SETTING.finditer(value):
        key, part = filter(None, setting.groups())
        found += _if_secret(key.replace("-", "_"), unquote(part))
    for secret, is_password in (*found, *_if_secret(name, value)):
        is_plain = secret.islower() or secret.isupper() or secret.istitle()
        is_word = secret.isalpha() and is_plain
        if len(secret) >= _UNGUESSABLE:
            yield secret, False
        elif not is_word or (is_password and secret.lower() not in _DEFAULT_PASSWORDS):
            is_everyday = is_word or bool(re.fullmatch(r"[a-z]*\d*", secret))
            yield secret, is_everyday or (is_plain and not is_password)


def _if_secret(name: str, value: str) -> Iterator[tuple[str, bool]]:
    """The value if its name or its start makes it a secret, and whether it is a password."""
    is_password = bool(_PASSWORD_NAME.search(name))
    is_key = _KEY_VALUE.match(value) or (_KEY_NAME.search(name) and not _ABOUT_A_KEY.search(name))
    is_path = value.startswith(("/", "~/")) and (_PATH_NAME.search(name) or os.path.exists(value))
    if (is_password or is_key) and not is_path:
        yield value, is_password


@functools.lru_cache(maxsize=1024)
def _spellings(secret: str) -> set[str]:
    """As written, as programs escape it, and its random parts, which outlast any other change."""
    escaped = {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    escaped |= {repr(secret)[1:-1], json.dumps(secret)[1:-1].replace("/", r"\/")}
    plain = secret.encode(errors="replace")
    lines = re.sub(r"\\[nr]", " ", secret)
    return {
        *(secret, *escaped, *(json.dumps(once)[1:-1] for once in escaped)),
        *(quote(plain), quote(plain, safe=""), quote_plus(plain), html.escape(secret)),
        *(part for part in _RANDOM_PART.findall(lines) if _looks_random(part)),
    }


def _looks_random(part: str) -> bool:
    has_both_cases = not (part.islower() or part.isupper())
    return any(map(str.isalpha, part)) and (has_both_cases or any(map(str.isdigit, part)))
