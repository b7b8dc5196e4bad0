"""A model behind an HTTP API: sending a request until it is answered, and checking the answer.

Requests go through an SDK's `post`, which keeps its authentication. The typed methods would copy
and check every message and tool schema again on each call.
"""

import datetime
import functools
import importlib
import importlib.util
import json
import os
import re
import urllib.parse
from typing import Any

import attrs

from promptkit.errors import Problem, PromptkitError, nearest
from promptkit.evals.models.chat import (
    ModelError,
    ModelOutage,
    ModelUnavailable,
    Reply,
    Request,
    model_error,
)
from promptkit.evals.models.endpoints import CLOUDS, Endpoint, cloud_setting
from promptkit.evals.models.protocols import CHAT_COMPLETIONS, MESSAGES, NOTES, RESPONSES
from promptkit.evals.models.rejections import (
    FOR_GOOD,
    MOST_WAIT_SECONDS,
    Rejected,
    raise_if_failed,
    with_retries,
)
from promptkit.evals.models.wire import (
    Offer,
    Wire,
    count,
    cut_prompt,
    dropped_messages,
    stamp,
    unparsed_call,
)
from promptkit.evals.secrets import Redactor


def open_client(endpoint: Endpoint) -> tuple[Any, Any]:
    """The SDK's module, and a client that never retries by itself."""
    key = endpoint.key() or "none"
    sdk: Any = importlib.import_module(endpoint.api)
    is_openai = endpoint.api == "openai"
    build, refusal = (_openai, sdk.OpenAIError) if is_openai else (_anthropic, sdk.AnthropicError)
    try:
        return sdk, build(sdk, endpoint, key)
    except (refusal, ValueError, ImportError) as error:  # A SOCKS proxy needs another package.
        remedy = "Check the provider's environment variables, and any proxy's, such as ALL_PROXY."
        raise PromptkitError(Problem(f"cannot reach {endpoint.id}: {error}", remedy)) from None


def _openai(sdk: Any, endpoint: Endpoint, key: str) -> Any:
    if aws := _aws_keys(endpoint):
        names = ("region", "access_key_id", "secret_access_key", "session_token")
        bedrock = importlib.import_module("openai.providers").bedrock
        provider = bedrock(base_url=endpoint.base_url, **dict(zip(names, aws, strict=True)))
        return sdk.AsyncOpenAI(provider=provider, max_retries=0)
    options = {"api_key": key, "base_url": endpoint.base_url, "max_retries": 0}
    if endpoint.provider == "openai":
        return sdk.AsyncOpenAI(**options)
    # Whatever the server, the SDK would send it headers made from OPENAI_* variables.
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    ambient = [line.partition(":")[0].strip() for line in lines if ":" in line]
    headers = dict.fromkeys((*ambient, "OpenAI-Organization", "OpenAI-Project"), sdk.omit)
    headers = {name: omit for name, omit in headers.items() if name.lower() != "authorization"}
    return sdk.AsyncOpenAI(**options, default_headers=headers | {"Authorization": f"Bearer {key}"})


def _anthropic(sdk: Any, endpoint: Endpoint, key: str) -> Any:
    options = {"base_url": endpoint.base_url, "max_retries": 0}
    if aws := _aws_keys(endpoint):
        names = ("aws_region", "aws_access_key", "aws_secret_key", "aws_session_token")
        return sdk.AsyncAnthropicBedrockMantle(**dict(zip(names, aws, strict=True)), **options)
    if endpoint.provider == "vertex":
        return sdk.AsyncAnthropicVertex(
            project_id=cloud_setting(endpoint.id, "GOOGLE_CLOUD_PROJECT"),
            region=cloud_setting(endpoint.id, "GOOGLE_CLOUD_LOCATION"),
            access_token=key,
            **options,
        )
    clouds = {"azure": sdk.AsyncAnthropicFoundry, "bedrock": sdk.AsyncAnthropicBedrockMantle}
    return clouds.get(endpoint.provider or "", sdk.AsyncAnthropic)(api_key=key, **options)


def _aws_keys(endpoint: Endpoint) -> tuple[str, str, str, str | None] | None:
    """The region, key id, secret and session token, where Bedrock has no API key to go by."""
    if endpoint.provider != "bedrock" or os.environ.get("AWS_BEARER_TOKEN_BEDROCK", "").strip():
        return None
    if importlib.util.find_spec("boto3") is None:
        remedy = "Run `pip install boto3`, or set AWS_BEARER_TOKEN_BEDROCK."
        raise PromptkitError(Problem("signing with AWS access keys needs boto3", remedy))
    return (
        cloud_setting(endpoint.id, "AWS_REGION", "AWS_DEFAULT_REGION"),
        cloud_setting(endpoint.id, "AWS_ACCESS_KEY_ID"),
        cloud_setting(endpoint.id, "AWS_SECRET_ACCESS_KEY"),
        os.environ.get("AWS_SESSION_TOKEN") or None,
    )


_WIRES = {"chat": CHAT_COMPLETIONS, "responses": RESPONSES, "messages": MESSAGES}
_CHECK_SECONDS = 15
# The fields of a request that many models refuse, and say so only when asked.
_OPTIONAL = {
    "temperature": "temperature",
    "top_p": "top_p",
    "seed": r"\bseed\b",
    "effort": r"effort|does not support thinking|param\W+reasoning\W",
    "schema": r"response_format|schema|grammar|output.format|(text|output_config)\.format"
    r"|output_config(?!\.)",
}
_CAP = re.compile(r"(?i)max.?(output.?|completion.?|new.?)?tokens|maximum context length")
_SMALLEST_CAP = 4_096
# The rest of what can be left out changes only the cost, or the form of the request.
_WORTH_NAMING = ("temperature", "top_p", "effort", "max_tokens", NOTES, "earlier reasoning")
_REMEDIES = {
    "spent": "Add credit, or wait for the quota.",
    "gone": "Check its name and address, or use another.",
    "too large": "Lower `max_tokens` in eval.yaml, shorten the request, or raise your rate limit.",
    "busy": "Lower --concurrency, or set --batch-size and --batch-delay.",
    "failing": "Check the model and its server.",
    "refused": "Check the model and its server.",
}


@attrs.frozen
class _Terms:
    """What a server has been found to accept."""

    wire: Wire
    refused: dict[str, str] = attrs.Factory(dict)
    """The optional parts that are left out, each with the server's reason."""
    cap: int | None = None

    @property
    def tool_options(self) -> list[str]:
        return [option for option in self.wire.tool_options if option not in self.refused]

    def body(self, request: Request, endpoint: Endpoint) -> dict[str, Any]:
        changes: dict[str, Any] = dict.fromkeys(self.refused.keys() & _OPTIONAL)
        changes["tools"] = Offer(request.tools).tools(self.tool_options)
        if self.cap:
            changes["max_tokens"] = min(self.cap, request.max_tokens)
        body = self.wire.encode(request._replace(**changes), endpoint, self.refused)
        return {key: value for key, value in body.items() if value is not None}


class HostedModel:
    """Implements `Model` for every protocol."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._sdk, self._client = open_client(endpoint)
        self._redactor = Redactor([endpoint.base_url])
        self._terms: dict[str, _Terms] = {}
        """By what was asked for: a model may take one effort or schema and not another."""
        self._unavailable: ModelUnavailable | None = None
        self._context: int | None = None

    async def check(self) -> None:
        endpoint, name = self._endpoint, self._endpoint.name
        path = "/v1/models" if endpoint.api == "anthropic" else "/models"
        if endpoint.provider in CLOUDS:
            return  # They list no deployments. A wrong name stops the run at its first call.
        if endpoint.provider is None or "@preset/" in name:
            # A server such as llama-server answers to any name, and OpenRouter lists no presets.
            await self._look_up(path)
        elif (found := await self._look_up(f"{path}/{urllib.parse.quote(name)}")) is None:
            known = _model_names(await self._look_up(path))
            if known and known.isdisjoint((name, name.partition(":")[0])):
                meant = nearest(name, known)
                remedy = f"Did you mean {meant!r}?" if meant else "Check the provider's list."
                raise ModelUnavailable(
                    Problem(f"{endpoint.provider} has no model {name!r}", remedy)
                )
        elif _is_retired(found):
            remedy = "Choose a current model, also in any `recommended_models`."
            raise ModelUnavailable(Problem(f"{endpoint.id} is retired", remedy))

    async def complete(self, request: Request) -> Reply:
        try:
            terms, sent, body = await self._negotiate(request)
        except Rejected as rejected:
            raise self._failure(rejected) from None
        try:
            reply = terms.wire.decode(body, sent)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise self._no_reply(body) from None
        if problem := reply.incomplete:
            message = self._redactor.text(problem.message)
            reply = reply._replace(incomplete=attrs.evolve(problem, message=message))
        elif request.tools and request.may_call_tools and (problem := unparsed_call(reply)):
            reply = reply._replace(incomplete=problem)
        elif loss := await self._lost_input(request, reply.input_tokens):
            remedy = "Raise the server's context size. For Ollama, set OLLAMA_CONTEXT_LENGTH."
            reply = reply._replace(incomplete=Problem(f"{self._endpoint.id} {loss}", remedy))
        offer = Offer(request.tools)
        refused = [item for item in terms.refused.items() if item[0] in _WORTH_NAMING]
        if request.seed is not None and "seed" not in sent:
            refused.append(("seed", terms.refused.get("seed", "this API has no seed")))
        changed = offer.changes(terms.tool_options, terms.refused)
        return reply._replace(
            calls=offer.with_real_names(reply.calls),
            not_applied=(*reply.not_applied, *refused, *changed),
            stamp=stamp(body, reply),
        )

    async def close(self) -> None:
        await self._client.close()

    async def _negotiate(self, request: Request) -> tuple[_Terms, dict[str, Any], object]:
        """Send the request, and again without each part that the server refuses."""
        settings = (request.temperature, request.top_p, request.effort, request.max_tokens)
        asked = json.dumps(
            [settings, request.schema, [t.options for t in request.tools if t.options]]
        )
        terms = self._terms.get(asked) or _Terms(_WIRES[self._endpoint.protocol])
        lasting = True
        while True:
            sent = terms.body(request, self._endpoint)
            try:
                body: object = await with_retries(
                    functools.partial(self._post, terms, sent, request), request.on_wait
                )
            except Rejected as rejected:
                if (eased := self._eased(terms, request, sent, rejected)) is None:
                    raise
                # What one long conversation leaves no room for may still fit in the others.
                terms, lasting = eased, lasting and "context" not in rejected.words
            else:
                if lasting:
                    self._terms[asked] = terms
                return terms, sent, body

    def _eased(
        self, terms: _Terms, request: Request, sent: dict[str, Any], rejected: Rejected
    ) -> _Terms | None:
        """Terms under which the request no longer has what the server objected to."""
        endpoint = self._endpoint
        if terms.wire is RESPONSES and rejected.status in (404, 405, 501):
            # Not every server behind OPENAI_BASE_URL, nor every model in a cloud, has this API.
            is_openai = endpoint.provider == "openai" and not endpoint.is_own_server
            return None if is_openai else attrs.evolve(terms, wire=CHAT_COMPLETIONS)
        is_too_large = rejected.meaning == "too large"
        if not is_too_large and rejected.status not in (400, 402, 413, 422):
            return None
        said = self._quote(rejected.body)
        options = {option: rf"\b{option}\b" for option in terms.tool_options}
        for name, words in {**terms.wire.optional, **_OPTIONAL, **options}.items():
            if re.search(words, rejected.words):
                refused = terms.refused | {name: f"{endpoint.id} refused it: {said}"}
                eased = attrs.evolve(terms, refused=refused)
                if eased.body(request, endpoint) != sent:
                    return eased
        cap = terms.cap or request.max_tokens
        if (is_too_large or _CAP.search(rejected.words)) and cap > _SMALLEST_CAP:
            cap = max(cap // 2, _SMALLEST_CAP)
            why = f"lowered to {cap:,}, since {endpoint.id} refused {request.max_tokens:,}"
            return attrs.evolve(terms, cap=cap, refused=terms.refused | {"max_tokens": why})
        return None

    async def _post(self, terms: _Terms, sent: dict[str, Any], request: Request) -> object:
        if self._unavailable:
            raise ModelUnavailable(*self._unavailable.problems)
        timeout = self._sdk.Timeout(request.timeout, connect=_CHECK_SECONDS)
        headers = {"Content-Type": "application/json", **terms.wire.headers(sent)}
        options = {"headers": headers, "timeout": timeout}
        try:
            # A reply may hold half of a surrogate pair, which cannot be sent back.
            data = json.dumps(sent, ensure_ascii=False, allow_nan=False).encode(errors="replace")
            # Bytes spare OpenAI's SDK a walk through every schema. Vertex's client edits the body.
            is_openai = self._endpoint.api == "openai"
            payload = {"content": data} if is_openai else {"body": json.loads(data)}
            body = await self._client.post(
                terms.wire.path, cast_to=object, options=options, **payload
            )
        except UnicodeEncodeError as error:
            remedy = "Look for a stray character in its key and its address."
            raise model_error(f"cannot call {self._endpoint.id}: {error.reason}", remedy) from None
        except self._sdk.APIStatusError as error:
            raise Rejected(error.status_code, error.body, error.response.headers) from None
        except self._sdk.APIConnectionError:
            raise Rejected(None) from None
        except (self._sdk.APIError, ValueError, RecursionError) as error:
            raise self._no_reply(error) from None
        raise_if_failed(body)
        return body

    async def _lost_input(self, request: Request, read: int | None) -> str | None:
        endpoint = self._endpoint
        loss = cut_prompt(request, read)
        # A hosted provider refuses what does not fit, and its counts may come from several hosts.
        if loss or not (endpoint.is_own_server or endpoint.provider == "ollama"):
            return loss
        if endpoint.provider == "ollama" and self._context is None and len(request.turns) > 1:
            loaded = await self._look_up(endpoint.base_url.removesuffix("/v1") + "/api/ps")
            self._context = _context_size(loaded, endpoint.name)
        return dropped_messages(request, read, self._context)

    async def _look_up(self, path: str) -> object:
        """The JSON at `path`, or None where the server has no such thing or will not say."""
        options = {"timeout": _CHECK_SECONDS, "max_retries": 1}
        try:
            return await self._client.get(path, cast_to=object, options=options)
        except self._sdk.APIStatusError as error:
            # Some providers answer a wrong key with 400.
            if error.status_code == 401 or (error.status_code == 400 and "key" in error.message):
                raise self._failure(Rejected(error.status_code, error.body)) from None
        except self._sdk.APIConnectionError:
            raise self._failure(Rejected(None)) from None
        except ValueError:
            pass
        return None

    def _failure(self, rejected: Rejected) -> ModelError:
        endpoint, status = self._endpoint, rejected.status
        if status is None:
            remedy = "Check that the server is running and can be reached."
            return ModelOutage(
                Problem(f"no answer from {endpoint.address} for {endpoint.id}", remedy)
            )
        what = "failed in mid-reply" if status == 200 else f"answered HTTP {status}"
        check_key = "".join(f"Check {name}." for name in endpoint.key_variables[:1])
        if rejected.meaning in FOR_GOOD:
            what, remedy = FOR_GOOD[rejected.meaning], _REMEDIES[rejected.meaning]
        elif rejected.is_passing and rejected.wait > MOST_WAIT_SECONDS:
            what, remedy = f"asks for a wait of {rejected.wait / 60:,.0f} minutes", "Run it then."
        elif status == 401:
            remedy = check_key or "Check the server."
        else:
            remedy = (status == 403 and check_key) or _REMEDIES[rejected.meaning]
            kind = ModelOutage if rejected.is_outage else ModelError
            return kind(Problem(f"{endpoint.id} {what}: {self._quote(rejected.body)}", remedy))
        problem = Problem(f"{endpoint.id} {what}: {self._quote(rejected.body)}", remedy)
        self._unavailable = ModelUnavailable(problem)
        return self._unavailable

    def _no_reply(self, body: object) -> ModelError:
        message = f"{self._endpoint.id} sent something that is no reply: {self._quote(body)}"
        return model_error(message, "Check the server and its base URL.")

    def _quote(self, detail: object) -> str:
        detail = detail[0] if isinstance(detail, list) and detail else detail
        for key in ("error", "message"):
            detail = detail.get(key) or detail if isinstance(detail, dict) else detail
        return " ".join(self._redactor.text(str(detail)).split())[:300]


def _model_names(listing: Any) -> set[str]:
    entries = listing.get("data") if isinstance(listing, dict) else listing
    return {
        str(name).removeprefix("models/").removesuffix(":latest")
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict)
        for name in (entry.get("id"), *(entry.get("aliases") or ()))
    }


def _is_retired(model: object) -> bool:
    """Anthropic and OpenAI keep a model in their catalogues after it can no longer be called."""
    if not isinstance(model, dict):
        return False
    last_day = re.match(r"\d{4}-\d\d-\d\d", str(model.get("shutdown_date")))
    is_past = last_day and last_day[0] < datetime.date.today().isoformat()
    return model.get("lifecycle") == "retired" or bool(is_past)


def _context_size(loaded: object, name: str) -> int:
    """From Ollama's list of the models in memory. Zero if it does not say."""
    models = loaded.get("models") if isinstance(loaded, dict) else None
    for model in models if isinstance(models, list) else ():
        if isinstance(model, dict) and model.get("name") in (name, f"{name}:latest"):
            return count(model, "context_length") or 0
    return 0
