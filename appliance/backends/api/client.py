"""One model behind an endpoint: makes one attempt at a call, and says what came of it."""

import asyncio
import os
from contextlib import suppress
from dataclasses import replace

import httpx

from appliance.backends.api.connection import http_client
from appliance.backends.api.dialect import Dialect
from appliance.backends.api.faults import Fault, fault_within_reply
from appliance.backends.api.providers import PROVIDERS
from appliance.backends.api.transport import Exchange, Rejected, TooLarge
from appliance.backends.api.wire import WIRES
from appliance.core.backend import PassingFault
from appliance.core.calls import CHECK, Call, ImageMessage, Probe, Reply
from appliance.core.errors import InputError, OperatorError
from appliance.core.models import Endpoint
from appliance.core.reasoning import split_reasoning

_BASE_BYTES, _BYTES_PER_TOKEN = 2**20, 2**10  # a reply's size limit; an event for one token is some 300 bytes
_TEMPLATE_TOKENS = 600  # that a provider may add to a prompt, most of them to explain a schema
_SHORTEST_SECRET = 8  # placeholders such as "none" are no secret, and occur in answers
_DEADLINE_STRIKES = 3
_EMPTY = "the reply is empty"
_IMAGE_TOKENS = 50_000  # a generous guess at the most that a provider counts for one
_LONGEST_PROBE_S = 120.0  # long enough for a server to load its model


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
        self._provider = PROVIDERS[endpoint.provider]
        self._wire = WIRES[self._provider.wire]
        self._dialect = Dialect(self._provider)
        self._context = endpoint.context
        self._key = key_of(name, endpoint)
        header, scheme = self._wire.key_header
        self._http = http_client(endpoint, self._provider.headers | ({header: scheme + self._key} if self._key else {}))

    def most_tokens(self, call: Call) -> tuple[int, int]:
        """No token is shorter than a byte."""
        prompt_bytes = sum(len(message.text.encode(errors="replace")) for message in call.prompt.messages)
        template = _TEMPLATE_TOKENS if call.prompt.form else _TEMPLATE_TOKENS // 6
        images = sum(isinstance(message, ImageMessage) for message in call.prompt.messages)
        return prompt_bytes + template + images * _IMAGE_TOKENS, self._dialect.token_limit(call)

    async def request(self, call: Call) -> Reply:
        settings = self._dialect.settings(call)
        body = {
            "model": self._endpoint.model,
            **self._wire.conversation(call.prompt.messages),
            "stream": True,
            **settings,
        }
        exchange = Exchange(self._wire, _BASE_BYTES + _BYTES_PER_TOKEN * self._dialect.token_limit(call))
        fault, strikes, is_probe = None, 1, isinstance(call.prompt, Probe)
        timeout_s = min(self._endpoint.timeout_s, _LONGEST_PROBE_S) if is_probe else self._endpoint.timeout_s
        try:
            # For the whole call: a read timeout would be kept alive by blank lines.
            async with asyncio.timeout(timeout_s):
                await exchange.post(self._http, self._endpoint.base_url + self._wire.path, body)
        except Rejected as rejection:
            fault = rejection.fault
            if exchange.status in self._provider.per_call_statuses and call.phase != CHECK:
                fault = replace(fault, kind="final")
            is_first = call.phase == CHECK or is_probe
            if fault.kind == "final" and is_first and self._dialect.step_down(call, fault.cause):
                return await self.request(call)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            fault = Fault("busy", f"no connection: {error or 'timed out'}")
        except httpx.HTTPError as error:
            fault = Fault("passing", f"the connection broke: {error or type(error).__name__}")
        except TimeoutError:
            fault, strikes = Fault("passing", f"no full reply in timeout_s = {timeout_s:g}"), _DEADLINE_STRIKES
        except TooLarge as error:
            fault = Fault("final", str(error))
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            fault = Fault("passing", f"the reply is not in the provider's format: {error}")
        reply = self._reply(call, exchange)
        fault = fault or _fault_in(exchange) or await self._truncation(call, reply)
        is_empty = not (reply.text or reply.reasoning or reply.cut_off or "refused" in reply.details)
        if is_probe:
            if fault or is_empty:
                reply = self._after_fault(Fault("final", fault.cause if fault else _EMPTY), reply, strikes)
            return replace(reply, latency_s=exchange.elapsed_s, details=reply.details | {"status": exchange.status})
        if fault:
            return self._after_fault(fault, reply, strikes)
        if is_empty:
            raise PassingFault(_EMPTY, reply=reply, strikes=2)
        return reply

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _truncation(self, call: Call, reply: Reply) -> Fault | None:
        """Ollama drops what does not fit its context, and says nothing. No verdict may rest on part of a text."""
        if self._provider.truncates_silently and call.phase == CHECK:
            with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
                loaded = await self._http.get(self._endpoint.base_url.removesuffix("/v1") + "/api/ps", timeout=10)
                contexts = {each["name"].casefold(): int(each["context_length"]) for each in loaded.json()["models"]}
                name = self._endpoint.model.casefold()
                self._context = contexts.get(name) or contexts[f"{name}:latest"]
        if self._context and not reply.estimated and (reply.prompt_tokens or 0) >= self._context:
            size = self.most_tokens(call)[0]
            return Fault(
                "final", f"the server cut a prompt of {size:,} bytes to its context of {self._context:,} tokens"
            )
        return None

    def _reply(self, call: Call, exchange: Exchange) -> Reply:
        if not exchange.accepted:
            return Reply()
        collected, (most_in, most_out) = exchange.collected, self.most_tokens(call)
        reasoning, text = split_reasoning("".join(collected.text))
        refused = collected.ending == "refused"
        return Reply(
            text="" if refused else self._without_key(text),
            reasoning=self._without_key("".join(collected.reasoning) or reasoning),
            cut_off=collected.ending == "cut off",
            prompt_tokens=most_in if collected.prompt_tokens is None else collected.prompt_tokens,
            output_tokens=most_out if collected.output_tokens is None else collected.output_tokens,
            estimated=collected.prompt_tokens is None or collected.output_tokens is None,
            cached_tokens=collected.cached_tokens,
            latency_s=exchange.elapsed_s,
            first_token_s=exchange.first_token_s,
            details={
                "served_by": self._without_key(collected.served_by)[:200],
                "sent": self._dialect.settings(call, with_placeholders=True),
                **({"refused": True} if refused else {}),
            },
        )

    def _after_fault(self, fault: Fault, arrived: Reply, strikes: int) -> Reply:
        cause, variable = self._without_key(fault.cause)[:400], self._endpoint.api_key_env
        billed = Reply(
            failure=cause,
            prompt_tokens=arrived.prompt_tokens,
            output_tokens=arrived.output_tokens,
            estimated=arrived.estimated,
        )
        if fault.kind == "final":
            return billed
        if fault.kind in ("busy", "passing"):
            raise PassingFault(
                cause, busy=fault.kind == "busy", retry_after_s=fault.retry_after_s, reply=billed, strikes=strikes
            )
        remedy = {
            "key": f"Check the key in {variable}." if variable else "Name its key's variable in `api_key_env`.",
            "credit": "Add credit, or raise the account's spending limit.",
            "address": "Check `base_url` and `model`.",
        }[fault.kind]
        raise OperatorError(f"{self._name} at {self._endpoint.base_url} refuses ({cause}). {remedy}")

    def _without_key(self, text: str) -> str:
        text = text.encode(errors="replace").decode()  # JSON can carry half of a surrogate pair
        return text.replace(self._key, "[key]") if self._key and len(self._key) >= _SHORTEST_SECRET else text


def _fault_in(exchange: Exchange) -> Fault | None:
    collected = exchange.collected
    if collected.error:
        return fault_within_reply(collected.error)
    if collected.ending in ("broken", "failed"):
        cause = f"the reply ended with {collected.finish or 'no finish reason'}"
        return Fault("final" if collected.ending == "failed" else "passing", cause)
    return None
