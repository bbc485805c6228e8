"""What Ollama and llama-server report about themselves, and how to tell that Ollama cut a prompt.

Ollama cuts silently on /v1, and on any route before it knew `truncate`. Its versions cut to the context, to one token
less or to about half, and all drop earlier turns, so a token count alone proves nothing. But a cut prompt counts the
same when its first turn is made longer, and a whole one does not.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import httpx2

from appliance.core.calls import Call, Prompt
from appliance.core.models import Endpoint

T = TypeVar("T")
USUAL_LEAST_CONTEXT = 2048
_TIMEOUT_S = 10
_PADDING = " x" * 8


def root_of(endpoint: Endpoint) -> str:
    return endpoint.base_url.removesuffix("/v1")


async def has_ollama_api(http: httpx2.AsyncClient, endpoint: Endpoint) -> bool:
    """A proxy may forward /v1 alone."""
    return bool(await _get(http, f"{root_of(endpoint)}/api/version", lambda body: body["version"]))


async def ollama_model(http: httpx2.AsyncClient, endpoint: Endpoint) -> tuple[int | None, str | None]:
    """Returns the context size that the model is loaded with, and the digest that all its tags share."""

    def entry(body: Any) -> Any:
        by_name, name = {each["name"].casefold(): each for each in body["models"]}, endpoint.model.casefold()
        return by_name.get(name) or by_name[f"{name}:latest"]

    context = await _get(http, f"{root_of(endpoint)}/api/ps", lambda body: int(entry(body)["context_length"]))
    return context, await _get(http, f"{root_of(endpoint)}/api/tags", lambda body: str(entry(body)["digest"]))


async def only_file_of_llama_server(http: httpx2.AsyncClient, endpoint: Endpoint) -> str | None:
    """Reads the model list, since older builds reply under whichever id they were asked for."""

    def only_file(body: Any) -> str | None:
        [model] = body["data"]
        return str(model["id"]) if model["owned_by"] == "llamacpp" else None

    return await _get(http, f"{endpoint.base_url}/models", only_file)


async def _get(http: httpx2.AsyncClient, url: str, read: Callable[[Any], T]) -> T | None:
    """Returns None for any failure. If the server is down, the call itself reports that."""
    with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError, AttributeError):
        return read((await http.get(url, timeout=_TIMEOUT_S)).raise_for_status().json())
    return None


def may_be_cut(call: Call, most_tokens: int, counted_tokens: int, context: int) -> bool:
    has_earlier_turns = any(message.role == "assistant" for message in call.prompt.messages)
    return most_tokens >= context and (has_earlier_turns or counted_tokens >= context // 2 - 1)


def padded(call: Call) -> Call:
    messages = list(call.prompt.messages)
    first = next(number for number, message in enumerate(messages) if message.role != "system")
    messages[first] = replace(messages[first], text=messages[first].text + _PADDING)
    generation = replace(call.prompt.generation, max_tokens=1, thinking_budget=1)
    return replace(call, prompt=Prompt(tuple(messages), generation))
