"""What a model's name stands for: a provider's server, or a script that replies offline."""

import collections
import itertools
import operator
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import attrs

from promptkit.errors import Problem, PromptkitError, raise_errors, suggest
from promptkit.evals.models.chat import Call, Reply, Request, Turn, model_error
from promptkit.files.fields import Field
from promptkit.files.text import sha256
from promptkit.files.tree import read_text


@attrs.frozen
class Script:
    """Lists of replies, each for the conversations that have its text before their first reply."""

    conversations: tuple[tuple[str, tuple[Reply, ...]], ...] = attrs.field(eq=False)
    file: str
    sha256: str

    async def check(self) -> None:
        pass

    async def complete(self, request: Request) -> Reply:
        before = itertools.takewhile(lambda turn: not _is_own(turn), request.turns)
        opening = "\n".join(turn for turn in before if isinstance(turn, str))
        step = sum(map(_is_own, request.turns))
        replies = next((replies for when, replies in self.conversations if when in opening), ())
        if step >= len(replies):
            raise model_error(
                f"{self.file} has no reply {step + 1} for {opening[:60]!r}",
                "Add a conversation whose `when` is part of that message, with enough replies.",
            )
        return replies[step]

    async def close(self) -> None:
        pass


def _is_own(turn: Turn) -> bool:
    return isinstance(turn, Reply) and not turn.is_given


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


_SCRIPT = "script"


Api: TypeAlias = Literal["chat", "responses", "messages"]


class _Provider(NamedTuple):
    base_url: str
    key_variables: tuple[str, ...]
    api: Api = "chat"
    left_to_host: bool = False
    """Whether an agent host reaches it by settings of its own, and not by ours."""


_PROVIDERS = {
    "openai": _Provider("https://api.openai.com/v1", ("OPENAI_API_KEY",), "responses"),
    "anthropic": _Provider("https://api.anthropic.com", ("ANTHROPIC_API_KEY",), "messages"),
    "google": _Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
    "xai": _Provider("https://api.x.ai/v1", ("XAI_API_KEY",)),
    "deepseek": _Provider("https://api.deepseek.com", ("DEEPSEEK_API_KEY",), left_to_host=True),
    "openrouter": _Provider("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    "together": _Provider("https://api.together.xyz/v1", ("TOGETHER_API_KEY",)),
    "ollama": _Provider("http://127.0.0.1:11434/v1", ()),
}
# Only credentials that the environment names are used. The SDKs' own search for them would ask the
# machine's metadata service, and spend whichever account it found.
CLOUDS = {
    "azure": ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY"),
    "vertex": ("VERTEX_ACCESS_TOKEN",),
}
_VERTEX_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}


@attrs.frozen(kw_only=True)
class Endpoint:
    """A model and how to reach it. It names its key's variable, and never holds the key."""

    id: str
    """As the user gave it."""
    provider: str | None
    """None for a server named by its base URL."""
    name: str
    """As the server knows it."""
    base_url: str = attrs.field(default="", repr=False)
    key_variables: tuple[str, ...] = ()
    protocol: Api = "chat"
    is_own_server: bool = False
    """Whether it is reached somewhere other than at its provider's usual address."""
    script: Script | None = attrs.field(default=None, repr=False)

    @property
    def api(self) -> Literal["openai", "anthropic", "script"]:
        """The SDK that calls it."""
        if self.script:
            return "script"
        return "anthropic" if self.protocol == "messages" else "openai"

    @property
    def address(self) -> str:
        """The base URL without any credentials, for messages."""
        return re.sub(r"(?<=://)[^/]*@|[?#].*", "", self.base_url)

    def identity(self) -> list[str]:
        """What must be equal for a stored conversation to stand for a new one."""
        if self.script:
            return [self.script.sha256]
        return [self.api, self.address or str(self.provider), self.name]

    def key(self) -> str | None:
        """The key from this process's environment. Raises if the provider needs one."""
        if not (self.base_url or self.script):
            remedy = "To grade a rubric, set `grader` in eval.yaml to another model."
            raise PromptkitError(Problem(f"only OpenCode can reach {self.id}", remedy))
        key = _first_set(self.key_variables)
        if key is None and self.provider and self.key_variables:
            remedy = f"Set {self.key_variables[0]}, or choose another model."
            raise PromptkitError(Problem(f"no API key for {self.id}", remedy))
        return key


def resolve_model(
    model: str, base_url: str | None = None, *, root: Path | None = None, any_provider: bool = False
) -> Endpoint:
    """`provider/model`, `script/FILE`, or with `base_url`, any name that its server knows.

    A script is looked for from the current folder, then from `root`. With `any_provider`, an
    unknown provider is left for the harness to find, and its endpoint has no base URL.
    """
    prefix, _, name = model.partition("/")
    if prefix == _SCRIPT and name:
        path = root / name if root and not os.path.exists(name) else Path(name)
        script = read_script(read_text(path), str(path))
        return Endpoint(id=model, provider=_SCRIPT, name=name, script=script)
    if base_url is not None:
        # Not OPENAI_API_KEY: that key must not go to whichever server is named.
        keys = ("PROMPTKIT_API_KEY",)
        url = _checked(base_url, "--base-url")
        return Endpoint(
            id=model,
            provider=None,
            name=model,
            base_url=url,
            key_variables=keys,
            is_own_server=True,
        )

    provider = prefix.casefold().replace("x-ai", "xai")
    if not name:
        remedy = "Put the provider first, as in openai/gpt-5.5, or name a server with --base-url."
        raise PromptkitError(Problem(f"{model!r} is not `provider/model`", remedy))
    known = _PROVIDERS.get(provider)
    if any_provider and (known is None or known.left_to_host):
        return Endpoint(id=model, provider=prefix, name=name)
    variable = f"{provider.upper()}_BASE_URL"
    if provider in CLOUDS:
        return _in_cloud(model, provider, name, variable)
    if known is None:
        guess = suggest(provider, [*_PROVIDERS, *CLOUDS, _SCRIPT])
        remedy = f"{guess} For any other, use --base-url."
        raise PromptkitError(Problem(f"unknown provider {prefix!r} in {model}", remedy))
    url = _checked(os.environ.get(variable) or known.base_url, variable)
    return Endpoint(
        id=model,
        provider=provider,
        name=name,
        base_url=url,
        key_variables=known.key_variables,
        protocol=known.api,
        is_own_server=url != known.base_url,
    )


def resolve_grader(model: str, base_url: str | None, *, root: Path) -> Endpoint:
    """A run's grader. If the run has a server of its own, so has any name without a provider.

    The names of the clouds and of DeepSeek go there too, since gateways use them as prefixes.
    """
    if base_url is not None:
        with suppress(PromptkitError):
            endpoint = resolve_model(model, root=root, any_provider=True)
            if endpoint.base_url:
                return endpoint
    return resolve_model(model, base_url, root=root)


def _in_cloud(model: str, cloud: str, name: str, variable: str) -> Endpoint:
    """A cloud serves Claude and its other models under different paths of one address."""
    moved, is_claude = os.environ.get(variable), "claude" in name.casefold()
    protocol: Api = "messages" if is_claude else "responses"
    path = "/anthropic" if is_claude else "/openai/v1"
    if cloud == "azure":
        variable = variable if moved else "AZURE_OPENAI_ENDPOINT"
        root = re.sub(r"/openai(/v1)?/?$", "", cloud_setting(model, variable))
    elif cloud == "bedrock":
        region = cloud_setting(model, "AWS_REGION", "AWS_DEFAULT_REGION")
        root = moved or f"https://bedrock-mantle.{region}.api.aws"
    else:
        project = cloud_setting(model, "GOOGLE_CLOUD_PROJECT")
        region = cloud_setting(model, "GOOGLE_CLOUD_LOCATION")
        host = _VERTEX_HOSTS.get(region, f"{region}-aiplatform")
        root, path = moved or f"https://{host}.googleapis.com", "/v1"
        if not is_claude:
            protocol, name = "chat", name if "/" in name else f"google/{name}"
            path += f"/projects/{project}/locations/{region}/endpoints/openapi"
    return Endpoint(
        id=model,
        provider=cloud,
        name=name,
        base_url=_checked(root, variable) + path,
        key_variables=CLOUDS[cloud],
        protocol=protocol,
        is_own_server=bool(moved),
    )


def cloud_setting(model: str, *variables: str) -> str:
    """The first of these environment variables that is set. Raises if none is."""
    if value := _first_set(variables):
        return value
    remedy = "Set it, or choose another model."
    raise PromptkitError(Problem(f"{model} needs {variables[0]}", remedy))


def _first_set(variables: tuple[str, ...]) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)


def _checked(url: str, source: str) -> str:
    if not re.fullmatch(r"https?://(?:[^/\s]*@)?(?:[\w.-]+|\[[\w:]+\])(?::\d{1,5})?(?:/\S*)?", url):
        remedy = "Write it in full, as in http://127.0.0.1:8080/v1."
        raise PromptkitError(Problem(f"{source} is not an http or https address", remedy))
    return url.rstrip("/")
