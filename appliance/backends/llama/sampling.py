"""Chooses the next token: by temperature alone, from the call's own seed, within a grammar if there is one."""

import ctypes
from collections.abc import Sequence

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from appliance.backends.llama.grammar import GrammarError
from appliance.backends.llama.native import EngineError, Logits
from appliance.backends.llama.vocabulary import Vocabulary

_NEGLIGIBLE = 18.0  # tokens this far below the best, in scaled logits, have under 2e-8 of its chance
_SHORTLIST = 256
_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class BrokenLogits(Exception):
    """The model computes NaN or infinity: its weights are damaged."""


class Grammar:
    def __init__(self, vocabulary: Vocabulary, rules: str) -> None:
        self._sampler = llama.llama_sampler_init_grammar(vocabulary.pointer, rules.encode(), b"root")
        if not self._sampler:
            raise GrammarError(f"llama.cpp refuses its grammar ({EngineError()})")

    def allowed(self, tokens: NDArray[np.intp]) -> NDArray[np.intp]:
        candidates = np.zeros(len(tokens), _CANDIDATE)
        candidates["id"] = tokens
        array = llama.llama_token_data_array(
            data=candidates.ctypes.data_as(llama.llama_token_data_p),
            size=len(tokens),
            selected=-1,
            sorted=False,
        )
        llama.llama_sampler_apply(self._sampler, ctypes.byref(array))
        return tokens.compress(np.isfinite(candidates["logit"]))

    def accept(self, token: int) -> None:
        llama.llama_sampler_accept(self._sampler, token)

    def close(self) -> None:
        llama.llama_sampler_free(self._sampler)


class Sampler:
    def __init__(self, temperature: float, seed: int, suppressed: Sequence[int] = ()) -> None:
        self._temperature = temperature
        self._random = np.random.default_rng(seed)
        self._suppressed = np.array(suppressed, np.intp)

    def probabilities(self, logits: Logits) -> NDArray[np.float64]:
        """Of each token, at temperature 1."""
        return probabilities_of(self._without_suppressed(logits))

    def choose(self, logits: Logits, grammar: Grammar | None = None) -> int:
        logits = self._without_suppressed(logits)
        token = self._draw(logits)
        if grammar is None:
            return token
        # Checking a whole vocabulary costs more than a step of the model, so it is the last resort.
        if not len(grammar.allowed(np.array([token]))):
            shortlist = np.argpartition(logits, -min(_SHORTLIST, len(logits)))[-_SHORTLIST:]
            if not len(allowed := self._allowed(shortlist, grammar)):
                allowed = self._allowed(np.arange(len(logits)), grammar)
            if not len(allowed):
                raise GrammarError("the model has no token that fits its grammar")
            token = int(allowed[self._draw(logits[allowed])])
        grammar.accept(token)
        return token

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


def probabilities_of(logits: Logits) -> NDArray[np.float64]:
    if not np.isfinite(best := logits.max()):
        raise BrokenLogits
    weights = np.exp(logits - best, dtype=np.float64)
    return np.asarray(weights / weights.sum())
