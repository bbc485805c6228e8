"""The HTTP client for one endpoint."""

from typing import Any

import httpx
import socksio

from appliance.core.models import Endpoint
from appliance.core.network import PROXY_VARIABLES, certificate_problem, reading_environment, trust_store

_CONNECT_TIMEOUT_S = 10


class _Client(httpx.AsyncClient):
    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        """A proxy that refuses is a failure to connect, and a certificate's failure gets its remedy."""
        try:
            return await super().send(request, **options)
        except (httpx.ProxyError, socksio.ProtocolError) as error:
            raise httpx.ConnectError(f"the proxy gave none ({error}). Check {PROXY_VARIABLES}") from error
        except httpx.ConnectError as error:
            if problem := certificate_problem(error):
                raise httpx.ConnectError(problem) from error
            raise


def http_client(endpoint: Endpoint, headers: dict[str, str]) -> httpx.AsyncClient:
    """It follows no redirect, and within the home network no proxy, so prompts and keys go where the file says."""
    with reading_environment(httpx.InvalidURL):
        return _Client(
            headers={"Content-Type": "application/json", "Accept-Encoding": "identity", **headers},
            timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT_S),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=endpoint.concurrency),
            verify=trust_store(),
            trust_env=not endpoint.on_home_network,
        )
