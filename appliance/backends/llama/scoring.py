"""Stores a reference's next-token distributions over a text, and measures another file's KL divergence from them.

Each position keeps the reference's 512 likeliest tokens and one bucket for the rest. On human text that alone
misses up to 7% of the KL divergence, so 256 tokens drawn from the bucket estimate what happens within it.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from appliance.backends.llama.formatter import ChatFormatter
from appliance.backends.llama.native import Context, Logits, NativeModel
from appliance.backends.llama.sampling import BrokenLogits, peak_of
from appliance.backends.llama.vocabulary import TOKEN_BREAK
from appliance.core.calls import Call, Message, Reply, Scored, Scoring
from appliance.core.errors import OperatorError
from appliance.core.files import replacing
from appliance.core.runtime import Runtime
from appliance.gguf.shape import BATCH_TOKENS, ContextParams
from appliance.stats.bradley_terry import Matrix
from appliance.store.references import distribution_path

_TOP_TOKENS, _DRAWN_TOKENS = 512, 256
_STEPS_PER_NAT = 2048  # log-probabilities are stored in 16 bits, down to -32
_FLOOR = -(2**16 - 1) / _STEPS_PER_NAT
_MOST_LOGITS = 2**25  # in one step: 128 MB
_TILE = 64  # matrix kernels are fastest on whole tiles of tokens


def scoring_context(model: NativeModel, n_ctx: int, runtime: Runtime) -> Context:
    outputs = min(BATCH_TOKENS, max(_MOST_LOGITS // model.vocabulary_size // _TILE, 1) * _TILE)
    return Context(model, ContextParams(1, n_ctx, runtime), outputs)


def score(call: Call, formatter: ChatFormatter, context_for: Callable[[int], Context]) -> Reply:
    """Answers a Scoring. `context_for` returns a scoring context that holds so many tokens."""
    form = call.prompt.form
    assert isinstance(form, Scoring)
    path = distribution_path(form.distribution)
    if form.text is not None:
        tokens, first = _tokenize(formatter, call.prompt.messages, form.text)
    elif path.exists():
        with np.load(path) as stored:
            tokens, first = stored["tokens"].tolist(), 0
    else:
        raise OperatorError(f"The stored reference {path} is gone. Put it back, or start again with --fresh.")
    if not first < len(tokens) <= formatter.context:
        return Reply(failure=f"a text of {len(tokens):,} tokens cannot be scored in a context of {formatter.context:,}")
    context = context_for(len(tokens))
    try:
        if form.text is None:
            return Reply(scored=compare_with_reference(context, path))
        return Reply(scored=store_reference(context, tokens, first, path))
    except BrokenLogits as error:
        return Reply(failure=str(error))


def _tokenize(formatter: ChatFormatter, messages: Sequence[Message], text: str) -> tuple[list[int], int]:
    """Returns the tokens of the text, as a reply to any messages, and the index of the first that is scored."""
    encode, text = formatter.vocabulary.encode_prompt, formatter.vocabulary.as_plain_text(text)
    if not messages:
        return encode(text), 1
    prompt = formatter.render(messages, thinking=False)
    return encode(prompt + TOKEN_BREAK + text), len(encode(prompt))


def store_reference(context: Context, tokens: list[int], first: int, path: Path) -> Scored:
    """Scores the tokens from `first` on."""
    kept, nlls, total_nll = [], [], 0.0
    for logits, target in _predictions(context, tokens, first):
        count = min(_TOP_TOKENS, len(logits) - 1)
        top = np.argpartition(logits, -count)[-count:]
        top = top[np.lexsort((top, -logits[top]))]  # the likeliest first, as argmax would choose it
        rest = _rest(logits, top).cumsum(dtype=np.float64)
        drawn = np.searchsorted(rest, (np.arange(_DRAWN_TOKENS) + 0.5) / _DRAWN_TOKENS * rest[-1])
        kept.append(np.concatenate([top, drawn]).astype(np.min_scalar_type(len(logits))))
        log_probs, nll = _log_probabilities(logits, kept[-1], float(rest[-1]), target)
        nlls.append((-log_probs * _STEPS_PER_NAT).round().astype(np.uint16))
        total_nll += nll
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, tokens=tokens, kept=kept, surprises=nlls)
    return Scored(len(kept), total_nll)


def compare_with_reference(context: Context, path: Path) -> Scored:
    with np.load(path) as stored:
        tokens, kept, nlls = stored["tokens"].tolist(), stored["kept"], stored["surprises"]
    divergences, same_top, total_nll = [], 0, 0.0
    for row, (logits, target) in enumerate(_predictions(context, tokens, len(tokens) - len(kept))):
        rest = float(_rest(logits, kept[row, :-_DRAWN_TOKENS]).sum())
        log_probs, nll = _log_probabilities(logits, kept[row], rest, target)
        divergences.append(round(_divergence(nlls[row] / -_STEPS_PER_NAT, log_probs), 6))
        same_top += int(logits.argmax() == kept[row, 0])
        total_nll += nll
    return Scored(len(divergences), total_nll, same_top, tuple(divergences))


def _predictions(context: Context, tokens: list[int], first: int) -> Iterator[tuple[Logits, int]]:
    """Yields each position's logits, shifted to a maximum of 0, and the token that follows.

    The batches are always the same, so that a file always gives the same numbers.
    """
    context.release(0)
    for start in range(0, len(tokens) - 1, context.outputs):
        piece = tokens[:-1][start : start + context.outputs]
        skipped = min(max(first - 1 - start, 0), len(piece))
        rows = context.evaluate_all(start, piece, skipped)
        for logits, target in zip(rows, tokens[start + skipped + 1 :], strict=False):
            yield logits - peak_of(logits), target


def _rest(logits: Logits, top: NDArray[np.integer]) -> Logits:
    """Returns the weights outside the top. Subtracting the top's sum would lose them to rounding."""
    weights: Logits = np.exp(logits)
    weights[top] = 0
    return weights


def _log_probabilities(logits: Logits, kept: NDArray[np.integer], rest: float, target: int) -> tuple[Matrix, float]:
    """Returns those of the rest bucket, the top tokens and the drawn ones, and the target's NLL."""
    own = logits[kept].astype(np.float64)
    normaliser = np.log(np.exp(own[:-_DRAWN_TOKENS]).sum() + rest)
    log_probs = np.concatenate([[np.log(rest + 1e-300)], own]) - normaliser
    return log_probs.clip(_FLOOR), float(min(normaliser - logits[target], -_FLOOR))


def _divergence(reference: Matrix, other: Matrix) -> float:
    buckets = reference[:-_DRAWN_TOKENS] - np.log(np.exp(reference[:-_DRAWN_TOKENS]).sum())  # cancels rounding
    between = np.exp(buckets) @ (buckets - other[:-_DRAWN_TOKENS])
    # With r the ratio of a drawn token's two shares of the bucket, r - 1 - log r is unbiased and never negative.
    log_ratios = (other[-_DRAWN_TOKENS:] - other[0]) - (reference[-_DRAWN_TOKENS:] - reference[0])
    within = (np.expm1(log_ratios) - log_ratios).mean()
    return max(float(between + np.exp(buckets[0]) * within), 0.0)
