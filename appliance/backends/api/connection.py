"""The HTTP client for one endpoint."""

import ssl
from functools import cache

import httpx

from appliance.core.models import Endpoint

_CONNECT_TIMEOUT_S = 10


@cache
def _trust_store() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def http_client(endpoint: Endpoint, headers: dict[str, str]) -> httpx.AsyncClient:
    """It follows no redirect, and within the home network no proxy, so prompts and keys go where the file says."""
    return httpx.AsyncClient(
        headers={"Content-Type": "application/json", "Accept-Encoding": "identity", **headers},
        timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT_S),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=endpoint.concurrency),
        verify=_trust_store(),
        trust_env=not endpoint.on_home_network,
    )
