"""What Ollama and llama-server say about themselves, beside their replies."""

from contextlib import suppress
from typing import Any

import httpx2

from appliance.core.models import Endpoint

_TIMEOUT_S = 10
_OTHER_FORMAT = (ValueError, LookupError, TypeError, AttributeError)


def root_of(endpoint: Endpoint) -> str:
    return endpoint.base_url.removesuffix("/v1")


async def has_ollama_api(http: httpx2.AsyncClient, endpoint: Endpoint) -> bool:
    """A proxy may pass on /v1 alone."""
    with suppress(*_OTHER_FORMAT):
        return bool((await _get(http, f"{root_of(endpoint)}/api/version"))["version"])
    return False


async def ollama_context(http: httpx2.AsyncClient, endpoint: Endpoint) -> int | None:
    """Of the model as it is loaded now."""
    with suppress(*_OTHER_FORMAT):
        return int((await _listed(http, endpoint, "ps"))["context_length"])
    return None


async def ollama_digest(http: httpx2.AsyncClient, endpoint: Endpoint) -> str | None:
    """Equal for all the tags of one model."""
    with suppress(*_OTHER_FORMAT):
        return str((await _listed(http, endpoint, "tags"))["digest"])
    return None


async def only_file_of_llama_server(http: httpx2.AsyncClient, endpoint: Endpoint) -> str | None:
    """Older builds echo the name that they were asked for, and only their list tells what they serve."""
    with suppress(*_OTHER_FORMAT):
        [model] = (await _get(http, f"{endpoint.base_url}/models"))["data"]
        return str(model["id"]) if model["owned_by"] == "llamacpp" else None
    return None


async def _listed(http: httpx2.AsyncClient, endpoint: Endpoint, listing: str) -> Any:
    models = (await _get(http, f"{root_of(endpoint)}/api/{listing}"))["models"]
    by_name, name = {each["name"].casefold(): each for each in models}, endpoint.model.casefold()
    return by_name.get(name) or by_name[f"{name}:latest"]


async def _get(http: httpx2.AsyncClient, url: str) -> Any:
    """None unless it answers. If the server is down, the call itself says so."""
    with suppress(httpx2.HTTPError):
        return (await http.get(url, timeout=_TIMEOUT_S)).raise_for_status().json()
    return None
