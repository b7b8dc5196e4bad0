"""The SDK client for an endpoint, with that endpoint's credentials and no others."""

import importlib
import importlib.util
import os
from typing import Any

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.models.endpoints import Endpoint, cloud_setting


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
