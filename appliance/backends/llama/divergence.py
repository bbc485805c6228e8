"""Stores a reference's next-token distributions over a text, and measures how far another file strays from them.

Each position keeps the reference's 512 likeliest tokens and one bucket for the rest. On human text that alone
misses up to 7% of the KL divergence, so 256 tokens drawn from the bucket estimate what happens within it.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from appliance.backends.llama.native import Context, Logits
from appliance.backends.llama.sampling import BrokenLogits
from appliance.core.calls import Scored
from appliance.core.files import replacing
from appliance.stats.bradley_terry import Matrix

_TOP_TOKENS, _DRAWN_TOKENS = 512, 256
_STEPS_PER_NAT = 2048  # log-probabilities are kept in 16 bits, down to -32
_FLOOR = -(2**16 - 1) / _STEPS_PER_NAT


def store_reference(context: Context, tokens: list[int], first: int, path: Path) -> Scored:
    """Scores the tokens from `first` on."""
    kept, surprises, total_surprise = [], [], 0.0
    for logits, target in _predictions(context, tokens, first):
        count = min(_TOP_TOKENS, len(logits) - 1)
        top = np.argpartition(logits, -count)[-count:]
        top = top[np.lexsort((top, -logits[top]))]  # the likeliest first, as argmax would choose it
        rest = _rest(logits, top).cumsum(dtype=np.float64)
        drawn = np.searchsorted(rest, (np.arange(_DRAWN_TOKENS) + 0.5) / _DRAWN_TOKENS * rest[-1])
        kept.append(np.concatenate([top, drawn]).astype(np.min_scalar_type(len(logits))))
        chances, surprise = _log_chances(logits, kept[-1], float(rest[-1]), target)
        surprises.append((-chances * _STEPS_PER_NAT).round().astype(np.uint16))
        total_surprise += surprise
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, tokens=tokens, kept=kept, surprises=surprises)
    return Scored(len(kept), total_surprise)


def stored_tokens(path: Path) -> list[int]:
    with np.load(path) as stored:
        return list(stored["tokens"].tolist())


def compare_with_reference(context: Context, path: Path) -> Scored:
    with np.load(path) as stored:
        tokens, kept, surprises = stored["tokens"].tolist(), stored["kept"], stored["surprises"]
    divergences, agreed, total_surprise = [], 0, 0.0
    for row, (logits, target) in enumerate(_predictions(context, tokens, len(tokens) - len(kept))):
        rest = float(_rest(logits, kept[row, :-_DRAWN_TOKENS]).sum())
        chances, surprise = _log_chances(logits, kept[row], rest, target)
        divergences.append(round(_divergence(surprises[row] / -_STEPS_PER_NAT, chances), 6))
        agreed += int(logits.argmax() == kept[row, 0])
        total_surprise += surprise
    return Scored(len(divergences), total_surprise, agreed, tuple(divergences))


def _predictions(context: Context, tokens: list[int], first: int) -> Iterator[tuple[Logits, int]]:
    """Logits, with their peak at 0, and the token that really came next.

    Always alone and in the same pieces, so that the same file gives the same numbers.
    """
    context.release(0)
    for start in range(0, len(tokens) - 1, context.outputs):
        piece = tokens[:-1][start : start + context.outputs]
        skipped = min(max(first - 1 - start, 0), len(piece))
        for logits, target in zip(
            context.evaluate_all(start, piece, skipped), tokens[start + skipped + 1 :], strict=False
        ):
            if not np.isfinite(peak := logits.max()):
                raise BrokenLogits
            yield logits - peak, target


def _rest(logits: Logits, top: NDArray[np.integer]) -> Logits:
    """The weights outside the top. One minus the top's sum would be all rounding."""
    weights: Logits = np.exp(logits)
    weights[top] = 0
    return weights


def _log_chances(logits: Logits, kept: NDArray[np.integer], rest: float, target: int) -> tuple[Matrix, float]:
    """Of the rest bucket, the top tokens and the drawn ones, in that order; and the surprise at the target."""
    own = logits[kept].astype(np.float64)
    normaliser = np.log(np.exp(own[:-_DRAWN_TOKENS]).sum() + rest)
    chances = np.concatenate([[np.log(rest + 1e-300)], own]) - normaliser
    return chances.clip(_FLOOR), float(min(normaliser - logits[target], -_FLOOR))


def _divergence(reference: Matrix, other: Matrix) -> float:
    buckets = reference[:-_DRAWN_TOKENS] - np.log(np.exp(reference[:-_DRAWN_TOKENS]).sum())  # so that rounding cancels
    between = np.exp(buckets) @ (buckets - other[:-_DRAWN_TOKENS])
    # With r the ratio of a drawn token's two shares of the bucket, r - 1 - log r is unbiased and never negative.
    log_ratios = (other[-_DRAWN_TOKENS:] - other[0]) - (reference[-_DRAWN_TOKENS:] - reference[0])
    within = (np.expm1(log_ratios) - log_ratios).mean()
    return max(float(between + np.exp(buckets[0]) * within), 0.0)
