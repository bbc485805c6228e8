"""The client for one model behind an endpoint. It leaves retries to the scheduler."""

import os
from dataclasses import replace

from appliance.backends.api import servers
from appliance.backends.api.answer import Answer, ReasoningSeen, answer_in
from appliance.backends.api.faults import Fault
from appliance.backends.api.logprobs import probabilities_of
from appliance.backends.api.params import LogprobsNegotiator, Negotiator, Params, is_trial
from appliance.backends.api.providers import OLLAMA_NATIVE, PROVIDERS, Fields
from appliance.backends.api.transport import Exchange, http_client
from appliance.backends.api.wire import WIRES, Collected
from appliance.core.backend import AskAgain, RateLimited, TransientError
from appliance.core.calls import CHECK, Call, Details, Reply
from appliance.core.errors import InputError, OperatorError
from appliance.core.models import Endpoint, Generation

_BASE_BYTES, _BYTES_PER_TOKEN = 2**20, 2**10  # a reply's size limit; an event for one token is some 300 bytes
_BYTES_PER_TOKEN_WITH_LOGPROBS = 2**12
_TEMPLATE_TOKENS = 600  # that a provider may add to a prompt, most of them to explain a schema
_SHORTEST_SECRET = 8  # placeholders such as "none" are no secret, and occur in answers
_EMPTY = Fault("transient", "the reply is empty", retry_cost=2)
_IMAGE_TOKENS = 50_000  # a generous guess at the most that a provider counts for one
_LONGEST_PING_S = 120.0  # long enough for a server to load its model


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
        self._negotiator = Negotiator(provider)
        self._logprobs = LogprobsNegotiator()
        self._seen = ReasoningSeen(separate=provider.separates_reasoning)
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
        return _most_prompt_tokens(call), self._params(call).limit

    async def request(self, call: Call) -> Reply:
        # Only Ollama's own API takes every sampler, and can be told not to cut a prompt.
        may_switch = self._negotiator.provider is PROVIDERS["ollama"] and not self._has_answered
        if may_switch and await servers.has_ollama_api(self._http, self._endpoint):
            self._negotiator = Negotiator(OLLAMA_NATIVE)
        params = self._params(call)
        exchange, fault = await self._exchange(call, params)
        answer = answer_in(exchange.collected, call, params, self._seen)
        reply = self._reply(call, params, exchange, answer)
        if fault:
            one_host = self._negotiator.provider.picks_a_host
            if params.asks_for_logprobs and self._logprobs.failed(call, fault, one_host=one_host):
                raise AskAgain(self._failed(fault, reply))
            is_rejection = fault.kind == "final" and (exchange.collected.error or not exchange.accepted)
            if is_rejection and self._negotiator.rejected(call, params, fault.cause):
                raise AskAgain(self._failed(fault, reply))
        elif await self._learn(call, params, exchange.collected, answer):
            raise AskAgain(reply)
        if not fault and call.phase == CHECK:
            self._refuse_lost_samplers(call.prompt.generation, params)
            served_by = self._without_key(self._only_file or reply.details.served_by or "")
            reply = replace(reply, details=replace(reply.details, served_by=served_by, digest=self._digest))
        fault = fault or await self._truncation(call, reply)
        if not fault and _is_empty(call, params, exchange.collected, answer):
            fault = _EMPTY
        if call.prompt.once:
            reply = self._failed(fault, reply) if fault else reply
            return replace(reply, latency_s=exchange.elapsed_s, details=replace(reply.details, status=exchange.status))
        return self._after_fault(fault, reply) if fault else reply

    async def aclose(self) -> None:
        await self._http.aclose()

    def _params(self, call: Call) -> Params:
        lacks_host = self._negotiator.provider.picks_a_host and not self._host  # see _routing
        logprobs = self._logprobs.wanted(call) and not lacks_host
        return self._negotiator.params(call, thinks=self._seen.needs_budget(call), logprobs=logprobs)

    def _routing(self, params: Params) -> Fields:
        if self._negotiator.provider is OLLAMA_NATIVE and self._endpoint.context:
            return {"num_ctx": self._endpoint.context}
        if not self._negotiator.provider.picks_a_host:
            return {}
        # Otherwise OpenRouter drops the fields that a host lacks, takes any price, and spreads a run over quants.
        routing: Fields = {"require_parameters": True}
        if price := self._endpoint.price:
            routing["max_price"] = {"prompt": price.input, "completion": price.output}
        if self._host:
            routing["order"] = [self._host]
        if params.asks_for_logprobs:  # or else a host that has none would lose the call to another, with another quant
            routing["allow_fallbacks"] = False
        return {"provider": routing}

    async def _exchange(self, call: Call, params: Params) -> tuple[Exchange, Fault | None]:
        provider, endpoint = self._negotiator.provider, self._endpoint
        wire = WIRES[provider.wire]
        url = (servers.root_of(endpoint) if provider is OLLAMA_NATIVE else endpoint.base_url) + wire.path
        body = {"model": endpoint.model, "stream": True}
        body |= wire.body(call.prompt.messages, params.fields | self._routing(params))
        token_bytes = _BYTES_PER_TOKEN_WITH_LOGPROBS if params.asks_for_logprobs else _BYTES_PER_TOKEN
        exchange = Exchange(wire, _BASE_BYTES + token_bytes * params.limit)
        timeout_s = min(endpoint.timeout_s, _LONGEST_PING_S) if call.prompt.once else endpoint.timeout_s
        fault = await exchange.post(self._http, url, body, timeout_s)
        if fault and exchange.status in provider.per_call_statuses and not is_trial(call):
            fault = replace(fault, kind="final")
        return exchange, fault

    async def _learn(self, call: Call, params: Params, collected: Collected, answer: Answer) -> bool:
        """Learns from a complete reply, and returns whether the call must be repeated with other parameters."""
        if collected.is_ollama and not self._is_ollama and self._endpoint.provider == "openai-compatible":
            self._is_ollama, self._negotiator = True, Negotiator(PROVIDERS["ollama"])
            return True
        if self._negotiator.accepted(call, params):
            return True
        self._logprobs.answered(call, params)
        is_first, self._has_answered = not self._has_answered, True
        if is_first and self._is_ollama:
            context, self._digest = await servers.ollama_model(self._http, self._endpoint)
            self._context = context or self._context
        elif is_first and self._endpoint.provider == "openai-compatible":
            self._only_file = await servers.only_file_of_llama_server(self._http, self._endpoint)
        if call.phase == CHECK:
            self._host = self._host or collected.host
        again = self._seen.learn(call, params, collected, answer)
        if is_first and answer.reasoning and not (params.asks_to_think or call.prompt.generation.thinking):
            return self._negotiator.ask_for_least_thinking() or again
        return again

    def _refuse_lost_samplers(self, generation: Generation, params: Params) -> None:
        if lost := [name for name in params.not_sent if name in generation.extras]:
            raise InputError(
                f"{self._name} takes no {' or '.join(lost)}{' while it thinks' if params.asks_to_think else ''}. "
                f"Set {' and '.join(f'{name} = {getattr(Generation, name)}' for name in lost)} for this model, "
                "or for all, so that they answer on equal terms."
            )

    async def _truncation(self, call: Call, reply: Reply) -> Fault | None:
        """Detects a prompt that the server cut, since no verdict may rest on part of a text."""
        if reply.estimated or not reply.prompt_tokens:
            return None
        cut = Fault("too long", "the server cut it")
        if self._context and reply.prompt_tokens >= self._context - 1:
            return cut
        context = self._context or servers.USUAL_LEAST_CONTEXT
        if not (self._is_ollama and servers.may_be_cut(call, _most_prompt_tokens(call), reply.prompt_tokens, context)):
            return None
        exchange, fault = await self._exchange(longer := servers.padded(call), self._params(longer))
        if fault:
            return None if fault.kind == "too long" else fault  # a server that says so cuts nothing
        return cut if exchange.collected.prompt_tokens == reply.prompt_tokens else None

    def _reply(self, call: Call, params: Params, exchange: Exchange, answer: Answer) -> Reply:
        if not (exchange.accepted or exchange.timed_out):
            return Reply()
        collected, routed = exchange.collected, self._negotiator.provider.picks_a_host
        details = Details(
            served_by=self._without_key(collected.served_by)[:200],
            host=self._without_key(collected.host)[:200] or None if routed else None,
            sent=params.shown | self._routing(params),
            not_sent=tuple(params.not_sent),
            refused=collected.ending == "refused",
            hidden_reasoning=collected.has_reasoning and not "".join(collected.reasoning).strip(),
            cache_write_tokens=collected.cache_write_tokens,
            billed_usd=collected.billed_usd or None if routed else None,
        )
        return Reply(
            text=self._without_key(answer.text),
            probabilities=probabilities_of(weigh, answer.text, collected) if (weigh := call.prompt.weigh) else None,
            reasoning=self._without_key(answer.reasoning),
            cut_off=answer.cut_off,
            prompt_tokens=_most_prompt_tokens(call) if collected.prompt_tokens is None else collected.prompt_tokens,
            output_tokens=params.limit if collected.output_tokens is None else collected.output_tokens,
            estimated=collected.prompt_tokens is None or collected.output_tokens is None,
            cached_tokens=collected.cached_tokens,
            latency_s=exchange.elapsed_s,
            first_token_s=exchange.first_token_s,
            details=details,
        )

    def _failed(self, fault: Fault, arrived: Reply) -> Reply:
        cause = fault.cause
        if fault.kind == "too long":
            context = f"the context of {self._context:,} tokens" if self._context else "the context"
            remedy = ", which `context` can raise" if self._negotiator.provider is OLLAMA_NATIVE else ""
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
        if fault.kind in ("limited", "busy", "transient"):
            kind = RateLimited if fault.kind == "limited" else TransientError
            reply, busy = arrived if fault is _EMPTY else failed, fault.kind != "transient"
            raise kind(str(failed.failure), reply, busy, fault.retry_after_s, fault.retry_cost)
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
    """Returns an upper bound: no token is shorter than a byte."""
    prompt_bytes = sum(len(message.text.encode(errors="replace")) for message in call.prompt.messages)
    template = _TEMPLATE_TOKENS if call.prompt.form else _TEMPLATE_TOKENS // 6
    images = sum(bool(message.image) for message in call.prompt.messages)
    return prompt_bytes + template + images * _IMAGE_TOKENS


def _is_empty(call: Call, params: Params, collected: Collected, answer: Answer) -> bool:
    """A refusal or reasoning alone counts as a reply, except to a check, where no working model gives one."""
    reasoned = collected.has_reasoning or answer.reasoning or (collected.output_tokens or 0) >= params.limit
    if answer.text or (answer.cut_off and reasoned):
        return False
    return call.phase == CHECK or not (reasoned or collected.ending == "refused")
