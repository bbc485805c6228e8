"""One model behind an endpoint. Retries what passes, and never lets an outage become a result."""

import asyncio
import json
import os
import time
from dataclasses import replace
from typing import Any

import httpx
from httpx_sse import EventSource

from appliance.backends.api.faults import FinalFault, OperatorFault, PassingFault, fault_for
from appliance.backends.api.openai_format import EXTENSIONS, PATH, Collected, request_body
from appliance.core.calls import Call, Message, Prompt, Reply
from appliance.core.errors import InputError, OperatorError
from appliance.core.models import Endpoint, Generation
from appliance.core.reasoning import split_reasoning

PAUSES_S = (0.25, 1.0, 3.0, 8.0)
_LONGEST_PAUSE_S = 120.0
_DEADLINE_S = 900.0
_ECHO = Prompt((Message("user", "Say OK."),), Generation(max_tokens=16))


def key_of(name: str, endpoint: Endpoint) -> str | None:
    if not endpoint.api_key_env:
        return None
    key = os.environ.get(endpoint.api_key_env, "").strip()
    if not key or not (key.isascii() and key.isprintable()):
        problem = "holds characters that no key has" if key else "is not set"
        raise InputError(f"{name} needs a key, but {endpoint.api_key_env} {problem}. Export the key in that variable.")
    return key


class EndpointClient:
    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self._name = name
        self._endpoint = endpoint
        self._key = key_of(name, endpoint)
        self._rejected: set[str] = set()
        # A transport of our own ignores proxy variables: a neighbour's prompts must not leave the house.
        self._http = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(None, connect=10),
            transport=httpx.AsyncHTTPTransport() if endpoint.on_home_network else None,
        )

    async def request(self, call: Call) -> Reply:
        try:
            return await self._persist(call)
        except FinalFault as fault:
            return Reply(failure=self._without_key(str(fault))[:500])
        except (OperatorFault, PassingFault) as fault:
            key = (
                f" and the key in {self._endpoint.api_key_env}" if self._key else ", and whether it needs `api_key_env`"
            )
            raise OperatorError(
                f"{self._name} at {self._endpoint.base_url} does not answer ({self._without_key(str(fault))[:500]}). "
                f"Check the server, `model`{key}."
            ) from None

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _persist(self, call: Call) -> Reply:
        try:
            for pause in PAUSES_S:
                try:
                    return await self._attempt(call)
                except PassingFault as fault:
                    await asyncio.sleep(min(max(pause, fault.retry_after_s or 0), _LONGEST_PAUSE_S))
        except FinalFault:
            await self._confirm_health(call)
            raise
        # Only an endpoint that answers other calls shows that this one is at fault.
        await self._confirm_health(call)
        try:
            return await self._attempt(call)
        except PassingFault as fault:
            if "HTTP 429" in str(fault):
                raise
            await self._confirm_health(call)
            raise FinalFault(str(fault)) from None

    async def _confirm_health(self, call: Call) -> None:
        try:
            await self._attempt(replace(call, prompt=_ECHO))
        except FinalFault as fault:
            raise OperatorFault(str(fault)) from None

    async def _attempt(self, call: Call) -> Reply:
        body = {k: v for k, v in request_body(call, self._endpoint).items() if k not in self._rejected}
        try:
            async with asyncio.timeout(_DEADLINE_S):
                return await self._exchange(body)
        except FinalFault as fault:
            if not (rejected := {field for field in EXTENSIONS if field in body and field in str(fault)}):
                raise
            self._rejected |= rejected
            return await self._attempt(call)
        except (httpx.HTTPError, TimeoutError) as error:
            raise PassingFault(str(error) or type(error).__name__) from None
        except (ValueError, TypeError, AttributeError) as error:
            raise PassingFault(f"the reply is not a chat completion: {error}") from None

    async def _exchange(self, body: dict[str, Any]) -> Reply:
        collected, started_at, first_token_s = Collected(), time.perf_counter(), None
        async with self._http.stream(
            "POST",
            self._endpoint.base_url + PATH,
            content=json.dumps(body),
            headers={"Content-Type": "application/json"},
        ) as response:
            if not response.is_success:
                await response.aread()
                raise fault_for(response.status_code, response.headers, " ".join(response.text.split()))
            if "text/event-stream" not in response.headers.get("Content-Type", ""):
                collected.add(json.loads(await response.aread()))
            else:
                async for event in EventSource(response).aiter_sse():
                    if event.data.strip() not in ("", "[DONE]"):
                        collected.add(event.json())
                    if first_token_s is None and (collected.text or collected.reasoning):
                        first_token_s = time.perf_counter() - started_at
        if collected.finish in (None, "error"):
            raise PassingFault("the reply broke off")
        reasoning, text = split_reasoning("".join(collected.text))
        return Reply(
            text=self._without_key(text),
            reasoning=self._without_key("".join(collected.reasoning) or reasoning),
            cut_off=collected.finish == "length",
            prompt_tokens=collected.usage.get("prompt_tokens"),
            output_tokens=collected.usage.get("completion_tokens"),
            latency_s=time.perf_counter() - started_at,
            first_token_s=first_token_s,
            details={
                "served_by": self._without_key(str(collected.served_by or "")),
                "sent": {k: v for k, v in body.items() if k not in ("messages", "response_format")},
            },
        )

    def _without_key(self, text: str) -> str:
        text = text.encode(errors="replace").decode()  # JSON can carry half of a surrogate pair
        return text.replace(self._key, "[key]") if self._key else text
