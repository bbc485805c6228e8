"""One model behind an endpoint: makes one attempt at a call, and says what came of it."""

import asyncio
import os
from dataclasses import replace

import httpx2

from appliance.backends.api import servers
from appliance.backends.api.answer import Answer, Habits, answer_in
from appliance.backends.api.connection import http_client
from appliance.backends.api.dialect import Dialect, Wording, is_trial
from appliance.backends.api.faults import Fault, fault_within_reply
from appliance.backends.api.providers import OLLAMA_NATIVE, PROVIDERS, Fields
from appliance.backends.api.transport import Exchange, Rejected, TooLarge
from appliance.backends.api.truncation import USUAL_LEAST_CONTEXT, may_be_cut, padded
from appliance.backends.api.wire import WIRES, Collected
from appliance.core.backend import AskAgain, PassingFault, RateLimited
from appliance.core.calls import CHECK, Call, Details, Reply
from appliance.core.errors import InputError, OperatorError
from appliance.core.models import Endpoint, Generation

_BASE_BYTES, _BYTES_PER_TOKEN = 2**20, 2**10  # a reply's size limit; an event for one token is some 300 bytes
_TEMPLATE_TOKENS = 600  # that a provider may add to a prompt, most of them to explain a schema
_SHORTEST_SECRET = 8  # placeholders such as "none" are no secret, and occur in answers
_EMPTY = Fault("passing", "the reply is empty", strikes=2)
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
        provider = PROVIDERS[endpoint.provider]
        self._dialect = Dialect(provider)
        self._habits = Habits(separate=provider.separates_reasoning)
        self._is_ollama = endpoint.provider == "ollama"
        self._has_answered = False
        self._context = endpoint.context
        self._host = ""
        self._only_file: str | None = None
        self._digest: str | None = None
        self._key = key_of(name, endpoint)
        header, scheme = WIRES[provider.wire].key_header
        self._http = http_client(endpoint, provider.headers | ({header: scheme + self._key} if self._key else {}))

    def most_tokens(self, call: Call) -> tuple[int, int]:
        return _most_prompt_tokens(call), self._wording(call).limit

    async def request(self, call: Call) -> Reply:
        if self._is_ollama and not self._has_answered:
            await self._choose_ollama_route()
        wording = self._wording(call)
        exchange, fault = await self._exchange(call, wording)
        answer = answer_in(exchange.collected, call, wording, self._habits)
        reply = self._reply(call, wording, exchange, answer)
        if fault:
            is_rejection = fault.kind == "final" and (exchange.collected.error or not exchange.accepted)
            if is_rejection and self._dialect.rejected(call, wording, fault.cause):
                raise AskAgain(self._failed(fault, reply))
        elif await self._learn(call, wording, exchange.collected, answer):
            raise AskAgain(reply)
        if not fault and call.phase == CHECK:
            self._refuse_lost_samplers(call.prompt.generation, wording)
            served_by = self._without_key(self._only_file or reply.details.served_by or "")
            reply = replace(reply, details=replace(reply.details, served_by=served_by, digest=self._digest))
        fault = fault or await self._truncation(call, reply)
        if not fault and _is_empty(call, wording, exchange.collected, answer):
            fault = _EMPTY
        if call.prompt.once:
            reply = self._failed(fault, reply) if fault else reply
            return replace(reply, latency_s=exchange.elapsed_s, details=replace(reply.details, status=exchange.status))
        return self._after_fault(fault, reply) if fault else reply

    async def aclose(self) -> None:
        await self._http.aclose()

    def _wording(self, call: Call) -> Wording:
        return self._dialect.wording(call, thinks=self._habits.needs_room(call))

    def _steering(self) -> Fields:
        """Where the model is to run."""
        if self._dialect.provider is OLLAMA_NATIVE and self._endpoint.context:
            return {"num_ctx": self._endpoint.context}
        if not self._dialect.provider.picks_a_host:
            return {}
        # Otherwise OpenRouter drops the fields that a host lacks, takes any price, and spreads a run over quants.
        routing: Fields = {"require_parameters": True}
        if price := self._endpoint.price:
            routing["max_price"] = {"prompt": price.input, "completion": price.output}
        if self._host:
            routing["order"] = [self._host]
        return {"provider": routing}

    async def _exchange(self, call: Call, wording: Wording) -> tuple[Exchange, Fault | None]:
        provider, endpoint = self._dialect.provider, self._endpoint
        wire = WIRES[provider.wire]
        url = (servers.root_of(endpoint) if provider is OLLAMA_NATIVE else endpoint.base_url) + wire.path
        body = {"model": endpoint.model, "stream": True}
        body |= wire.body(call.prompt.messages, wording.fields | self._steering())
        exchange = Exchange(wire, _BASE_BYTES + _BYTES_PER_TOKEN * wording.limit)
        timeout_s = min(endpoint.timeout_s, _LONGEST_PROBE_S) if call.prompt.once else endpoint.timeout_s
        try:
            # For the whole call: a read timeout would be kept alive by blank lines.
            async with asyncio.timeout(timeout_s):
                await exchange.post(self._http, url, body)
        except Rejected as rejection:
            is_per_call = exchange.status in provider.per_call_statuses and not is_trial(call)
            return exchange, replace(rejection.fault, kind="final") if is_per_call else rejection.fault
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            return exchange, Fault("busy", f"no connection: {error or 'timed out'}")
        except httpx2.HTTPError as error:
            return exchange, Fault("passing", f"the connection broke: {error or type(error).__name__}")
        except TimeoutError:
            exchange.timed_out = True
            return exchange, Fault("passing", f"no full reply in timeout_s = {timeout_s:g}", strikes=3)
        except TooLarge as error:
            return exchange, Fault("final", str(error))
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            return exchange, Fault("passing", f"the reply is not in the provider's format: {error}")
        return exchange, _fault_in(exchange.collected)

    async def _choose_ollama_route(self) -> None:
        """Only its own API takes every sampler, and can be told to cut no prompt."""
        if self._dialect.provider is not OLLAMA_NATIVE and await servers.has_ollama_api(self._http, self._endpoint):
            self._dialect = Dialect(OLLAMA_NATIVE)

    async def _learn(self, call: Call, wording: Wording, collected: Collected, answer: Answer) -> bool:
        """From a reply that arrived whole. Says whether the call must be asked again, in other words."""
        if collected.is_ollama and not self._is_ollama and self._endpoint.provider == "openai-compatible":
            self._is_ollama, self._dialect = True, Dialect(PROVIDERS["ollama"])
            return True
        if self._dialect.accepted(call, wording):
            return True
        is_first, self._has_answered = not self._has_answered, True
        if is_first and self._is_ollama:
            self._context = await servers.ollama_context(self._http, self._endpoint) or self._context
            self._digest = await servers.ollama_digest(self._http, self._endpoint)
        elif is_first and self._endpoint.provider == "openai-compatible":
            self._only_file = await servers.only_file_of_llama_server(self._http, self._endpoint)
        if call.phase == CHECK:
            self._host = self._host or collected.host
        again = self._habits.learn(call, wording, collected, answer)
        if is_first and answer.reasoning and not (wording.asks_to_think or call.prompt.generation.thinking):
            return self._dialect.ask_for_least_thinking() or again
        return again

    def _refuse_lost_samplers(self, generation: Generation, wording: Wording) -> None:
        if lost := [name for name in wording.not_sent if name in generation.extras]:
            raise InputError(
                f"{self._name} takes no {' or '.join(lost)}{' while it thinks' if wording.asks_to_think else ''}. "
                f"Set {' and '.join(f'{name} = {getattr(Generation, name)}' for name in lost)} for this model, "
                "or for all, so that they answer on equal terms."
            )

    async def _truncation(self, call: Call, reply: Reply) -> Fault | None:
        """No verdict may rest on part of a text."""
        if reply.estimated or not reply.prompt_tokens:
            return None
        cut = Fault("too long", "the server cut it")
        if self._context and reply.prompt_tokens >= self._context - 1:
            return cut
        context = self._context or USUAL_LEAST_CONTEXT
        if not (self._is_ollama and may_be_cut(call, _most_prompt_tokens(call), reply.prompt_tokens, context)):
            return None
        exchange, fault = await self._exchange(longer := padded(call), self._wording(longer))
        if fault:
            return None if fault.kind == "too long" else fault  # a server that says so cuts nothing
        return cut if exchange.collected.prompt_tokens == reply.prompt_tokens else None

    def _reply(self, call: Call, wording: Wording, exchange: Exchange, answer: Answer) -> Reply:
        if not (exchange.accepted or exchange.timed_out):
            return Reply()
        collected, routed = exchange.collected, self._dialect.provider.picks_a_host
        details = Details(
            served_by=self._without_key(collected.served_by)[:200],
            host=self._without_key(collected.host)[:200] or None if routed else None,
            sent=wording.shown | self._steering(),
            not_sent=tuple(wording.not_sent),
            refused=collected.ending == "refused",
            hidden_reasoning=collected.has_reasoning and not "".join(collected.reasoning).strip(),
            cache_write_tokens=collected.cache_write_tokens or 0,
            billed_usd=collected.billed_usd or None if routed else None,
        )
        return Reply(
            text=self._without_key(answer.text),
            reasoning=self._without_key(answer.reasoning),
            cut_off=answer.cut_off,
            prompt_tokens=_most_prompt_tokens(call) if collected.prompt_tokens is None else collected.prompt_tokens,
            output_tokens=wording.limit if collected.output_tokens is None else collected.output_tokens,
            estimated=collected.prompt_tokens is None or collected.output_tokens is None,
            cached_tokens=collected.cached_tokens,
            latency_s=exchange.elapsed_s,
            first_token_s=exchange.first_token_s,
            details=details,
        )

    def _failed(self, fault: Fault, arrived: Reply) -> Reply:
        """With what was billed for it."""
        cause = fault.cause
        if fault.kind == "too long":
            context = f"the context of {self._context:,} tokens" if self._context else "the context"
            remedy = ", which `context` can raise" if self._dialect.provider is OLLAMA_NATIVE else ""
            cause = f"the prompt does not fit {context}{remedy} ({cause})"
        return Reply(
            failure=self._without_key(cause)[:400],
            prompt_tokens=arrived.prompt_tokens,
            output_tokens=arrived.output_tokens,
            estimated=arrived.estimated,
            details=Details(
                cache_write_tokens=arrived.details.cache_write_tokens, billed_usd=arrived.details.billed_usd
            ),
        )

    def _after_fault(self, fault: Fault, arrived: Reply) -> Reply:
        failed, variable = self._failed(fault, arrived), self._endpoint.api_key_env
        if fault.kind in ("final", "too long"):
            return failed
        if fault.kind in ("limited", "busy", "passing"):
            raise (RateLimited if fault.kind == "limited" else PassingFault)(
                str(failed.failure),
                busy=fault.kind != "passing",
                retry_after_s=fault.retry_after_s,
                reply=arrived if fault is _EMPTY else failed,
                strikes=fault.strikes,
            )
        remedy = {
            "key": f"Check the key in {variable}." if variable else "Name its key's variable in `api_key_env`.",
            "credit": "Add credit, or raise the account's spending limit.",
            "address": "Check `base_url` and `model`.",
            "price": "Raise its `price` to that of a host.",
        }[fault.kind]
        raise OperatorError(f"{self._name} at {self._endpoint.base_url} refuses ({failed.failure}). {remedy}")

    def _without_key(self, text: str) -> str:
        text = text.encode(errors="replace").decode()  # JSON can carry half of a surrogate pair
        return text.replace(self._key, "[key]") if self._key and len(self._key) >= _SHORTEST_SECRET else text


def _most_prompt_tokens(call: Call) -> int:
    """No token is shorter than a byte."""
    prompt_bytes = sum(len(message.text.encode(errors="replace")) for message in call.prompt.messages)
    template = _TEMPLATE_TOKENS if call.prompt.form else _TEMPLATE_TOKENS // 6
    images = sum(bool(message.image) for message in call.prompt.messages)
    return prompt_bytes + template + images * _IMAGE_TOKENS


def _is_empty(call: Call, wording: Wording, collected: Collected, answer: Answer) -> bool:
    """A refusal, or reasoning alone, is the model's own reply. But no working model gives them to a check."""
    reasoned = collected.has_reasoning or answer.reasoning or (collected.output_tokens or 0) >= wording.limit
    if answer.text or (answer.cut_off and reasoned):
        return False
    return call.phase == CHECK or not (reasoned or collected.ending == "refused")


def _fault_in(collected: Collected) -> Fault | None:
    if collected.error:
        return fault_within_reply(collected.error)
    if collected.ending in ("broken", "failed"):
        cause = f"the reply ended with {collected.finish or 'no finish reason'}"
        return Fault("final" if collected.ending == "failed" else "passing", cause)
    return None
