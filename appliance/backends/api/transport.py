"""The HTTP client, and one streamed POST that is bounded in time and size."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from typing import Any

import httpx2

from appliance.backends.api.faults import Fault, fault_of_response, fault_within_reply
from appliance.backends.api.wire import Collected, Json, Wire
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


class _TooLarge(Exception):
    pass


class Exchange:
    """One request and as much of its reply as has arrived."""

    def __init__(self, wire: Wire, most_bytes: int) -> None:
        self.collected = Collected()
        self.status: int | None = None
        self.first_token_s: float | None = None
        self.timed_out = False  # the server may finish the call, and bill it
        self._wire = wire
        self._most_bytes = most_bytes
        self._started_at = time.perf_counter()

    @property
    def accepted(self) -> bool:
        return httpx2.codes.is_success(self.status or 0)

    @property
    def elapsed_s(self) -> float:
        return time.perf_counter() - self._started_at

    async def post(self, http: httpx2.AsyncClient, url: str, body: Json, timeout_s: float) -> Fault | None:
        try:
            async with asyncio.timeout(timeout_s):  # blank lines would keep a read timeout from firing
                return await self._stream(http, url, body)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            return Fault("busy", f"no connection: {error or 'timed out'}")
        except httpx2.HTTPError as error:
            return Fault("transient", f"the connection broke: {error or type(error).__name__}")
        except TimeoutError:
            self.timed_out = True
            return Fault("transient", f"no full reply in timeout_s = {timeout_s:g}", retry_cost=3)
        except _TooLarge as error:
            return Fault("final", str(error))
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            return Fault("transient", f"the reply is not in the provider's format: {error}")

    async def _stream(self, http: httpx2.AsyncClient, url: str, body: Json) -> Fault | None:
        async with http.stream("POST", url, content=json.dumps(body)) as response:
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Bounded(response.stream, self._most_bytes)
            self.status = response.status_code
            if not response.is_success:
                await response.aread()
                return fault_of_response(response.status_code, response.headers, response.text)
            kind = response.headers.get("Content-Type", "")
            if "text/event-stream" in kind:
                async for event in httpx2.EventSource(response, max_event_size=None):
                    self._read_piece(event.data)
            elif "ndjson" in kind:
                rest = b""
                async for chunk in response.aiter_bytes():  # aiter_lines also breaks at U+0085, within a string
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        self._read_piece(line.decode())
                self._read_piece(rest.decode())
            else:
                self._wire.read(self.collected, json.loads(await response.aread()))
        return fault_within_reply(self.collected)

    def _read_piece(self, data: str) -> None:
        if data.strip() not in ("", "[DONE]"):
            self._wire.read(self.collected, json.loads(data))
        if self.first_token_s is None and (self.collected.text or self.collected.reasoning):
            self.first_token_s = self.elapsed_s


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, most_bytes: int) -> None:
        self._stream = stream
        self._most_bytes = most_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        received = 0
        async for chunk in self._stream:
            if (received := received + len(chunk)) > self._most_bytes:
                raise _TooLarge(f"the reply is larger than the limit of {self._most_bytes:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
