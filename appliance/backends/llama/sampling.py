"""Chooses the next token: from the call's own seed, within a grammar if there is one."""

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from appliance.backends.llama.grammar import GrammarError
from appliance.backends.llama.library import LlamaError
from appliance.backends.llama.native import Logits
from appliance.backends.llama.vocabulary import Vocabulary
from appliance.core.models import Generation

_NEGLIGIBLE = 18.0  # a token this far below the best scaled logit has under 2e-8 of its probability
_SHORTLIST = 256
_PENALISED_TOKENS = 64  # the last ones, prompt included, as in llama-server
_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class BrokenLogits(Exception):
    def __str__(self) -> str:
        return "the model computes NaN or infinity"


def peak_of(logits: Logits) -> float:
    if not np.isfinite(peak := float(logits.max())):
        raise BrokenLogits
    return peak


def _applied(sampler: Any, tokens: NDArray[np.intp], logits: Logits | float) -> tuple[NDArray[np.intp], Logits]:
    """Returns the tokens that a llama.cpp sampler keeps, and their logits."""
    candidates = np.zeros(len(tokens), _CANDIDATE)
    candidates["id"], candidates["logit"] = tokens, logits
    data = candidates.ctypes.data_as(llama.llama_token_data_p)
    array = llama.llama_token_data_array(data=data, size=len(tokens), selected=-1, sorted=False)
    llama.llama_sampler_apply(sampler, ctypes.byref(array))
    return candidates["id"][: array.size], candidates["logit"][: array.size]


def _sampler_chain(generation: Generation, vocabulary_size: int, prompt: Sequence[int]) -> Any:
    """Chains the penalties and cut-offs in llama-server's order. The temperature comes after them."""
    chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
    repeat, presence = generation.repeat_penalty, generation.presence_penalty
    for sampler in (
        llama.llama_sampler_init_penalties(vocabulary_size, _PENALISED_TOKENS, repeat, 0, presence),
        llama.llama_sampler_init_top_k(generation.top_k),
        llama.llama_sampler_init_top_p(generation.top_p, 1),
        llama.llama_sampler_init_min_p(generation.min_p, 1),
    ):
        llama.llama_sampler_chain_add(chain, sampler)
    for token in prompt[-_PENALISED_TOKENS:]:
        llama.llama_sampler_accept(chain, token)
    return chain


class Grammar:
    def __init__(self, vocabulary: Vocabulary, rules: str) -> None:
        self._sampler = llama.llama_sampler_init_grammar(vocabulary.pointer, rules.encode(), b"root")
        if not self._sampler:
            raise GrammarError(f"llama.cpp refuses its grammar ({LlamaError()})")
        weakref.finalize(self, llama.llama_sampler_free, self._sampler)

    def allowed(self, tokens: NDArray[np.intp]) -> NDArray[np.intp]:
        return tokens.compress(np.isfinite(_applied(self._sampler, tokens, 0)[1]))

    def accept(self, token: int) -> None:
        llama.llama_sampler_accept(self._sampler, token)


class Sampler:
    def __init__(
        self, generation: Generation, seed: int, vocabulary_size: int, prompt: Sequence[int], suppressed: Sequence[int]
    ) -> None:
        self._temperature = generation.temperature
        self._chain = _sampler_chain(generation, vocabulary_size, prompt) if generation.uses_samplers else None
        if self._chain:
            weakref.finalize(self, llama.llama_sampler_free, self._chain)
        self._random = np.random.default_rng(seed)
        self._suppressed = np.array(suppressed, np.intp)

    def probabilities(self, logits: Logits) -> NDArray[np.float64]:
        """Returns the distribution at temperature 1."""
        logits = self._without_suppressed(logits)
        weights = np.exp(logits - peak_of(logits), dtype=np.float64)
        return np.asarray(weights / weights.sum())

    def choose(self, logits: Logits, grammar: Grammar | None = None) -> int:
        logits = self._without_suppressed(logits)
        token = self._sample(logits)
        # Checking a whole vocabulary costs more than a step of the model, so it is the last resort.
        if grammar and not len(grammar.allowed(np.array([token]))):
            shortlist = np.argpartition(logits, -min(_SHORTLIST, len(logits)))[-_SHORTLIST:]
            if not len(allowed := self._allowed(shortlist, grammar)):
                allowed = self._allowed(np.arange(len(logits)), grammar)
            if not len(allowed):
                raise GrammarError("the model has no token that fits its grammar")
            token = self._sample(logits[allowed], allowed)
        if grammar:
            grammar.accept(token)
        if self._chain:
            llama.llama_sampler_accept(self._chain, token)
        return token

    def _sample(self, logits: Logits, tokens: NDArray[np.intp] | None = None) -> int:
        """Without `tokens`, the logits are those of the whole vocabulary."""
        if self._chain:
            peak_of(logits)  # llama.cpp cannot sort NaN
            tokens, logits = _applied(self._chain, np.arange(len(logits)) if tokens is None else tokens, logits)
        drawn = self._draw(logits)
        return drawn if tokens is None else int(tokens[drawn])

    def _allowed(self, tokens: NDArray[np.intp], grammar: Grammar) -> NDArray[np.intp]:
        allowed = grammar.allowed(tokens)
        return allowed.compress(np.isin(allowed, self._suppressed, invert=True))

    def _without_suppressed(self, logits: Logits) -> Logits:
        if len(self._suppressed):
            logits = logits.copy()  # they are llama.cpp's own memory
            logits[self._suppressed] = -np.inf
        return logits

    def _draw(self, logits: Logits) -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise BrokenLogits
        if not self._temperature:
            return best
        likely = np.flatnonzero(logits >= logits[best] - _NEGLIGIBLE * self._temperature)
        cumulative = np.exp((logits[likely] - logits[best]) / self._temperature, dtype=np.float64).cumsum()
        return int(likely[np.searchsorted(cumulative, self._random.random() * cumulative[-1])])
