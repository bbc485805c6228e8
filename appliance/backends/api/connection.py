"""The HTTP client for one endpoint."""

from typing import Any

import httpx2

from appliance.core.models import Endpoint
from appliance.core.network import PROXY_VARIABLES, certificate_problem, reading_environment, trust_store

_CONNECT_TIMEOUT_S = 10


class _Client(httpx2.AsyncClient):
    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Raises proxy and certificate errors as connection errors that name the remedy."""
        try:
            return await super().send(request, **options)
        except httpx2.ProxyError as error:
            raise httpx2.ConnectError(f"the proxy gave none ({error}). Check {PROXY_VARIABLES}") from error
        except httpx2.ConnectError as error:
            if problem := certificate_problem(error):
                raise httpx2.ConnectError(problem) from error
            raise


def http_client(endpoint: Endpoint, headers: dict[str, str]) -> httpx2.AsyncClient:
    """Follows no redirect, and uses no proxy on the home network, so prompts and keys go where the file says."""
    with reading_environment():
        return _Client(
            headers={"Content-Type": "application/json", "Accept-Encoding": "identity", **headers},
            timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_S),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=endpoint.concurrency),
            verify=trust_store(),
            trust_env=not endpoint.on_home_network,
        )
