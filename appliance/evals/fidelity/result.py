"""Divergence from the reference, pooled over the texts."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from appliance.core.calls import Scored
from appliance.core.models import Model
from appliance.core.observations import Observations
from appliance.core.settings import Settings
from appliance.evals.fidelity.method import FRAMED, MOST_PERPLEXITY, PHASE, REFERENCE_PHASE
from appliance.stats.intervals import critical_t

FEWEST_TEXTS = 5  # for an interval
_Q8_0_BITS, _UNQUANTIZED_BITS = 8, 15


@dataclass(frozen=True)
class FidelityRow:
    model: str
    reference: str
    reference_perplexity: float | None
    framed: bool  # the text was scored as a reply, because the reference predicts raw text poorly
    kld: float | None = None
    kld_se: float | None = None
    kld_interval: tuple[float, float] | None = None
    kld_p99: float | None = None
    top1_agreement: float | None = None
    perplexity_ratio: float | None = None
    tokens: int = 0
    texts: int = 0


def fidelity_rows(observed: Observations, settings: Settings) -> list[FidelityRow]:
    """Closest first. The reference has no row: its own divergence is unmeasured."""
    if (reference := settings.reference) is None:
        return []

    def texts_of(model: Model, phase: str) -> dict[str, Scored]:
        return {
            call.key.split("/")[1]: call.reply.scored for call in observed.calls_to(model, phase) if call.reply.scored
        }

    own = texts_of(reference, REFERENCE_PHASE)
    framed = any(number.startswith(FRAMED) for number in own)
    own = {number: text for number, text in own.items() if number.startswith(FRAMED) == framed}
    tokens = sum(text.tokens for text in own.values())
    perplexity = math.exp(sum(text.nll for text in own.values()) / tokens) if tokens else None
    rows = [
        pooled(FidelityRow(model.name, reference.name, perplexity, framed), texts_of(model, PHASE), own)
        for model in settings.compared
    ]
    return sorted(rows, key=lambda row: math.inf if row.kld is None else row.kld)


def pooled(row: FidelityRow, texts: Mapping[str, Scored], reference: Mapping[str, Scored]) -> FidelityRow:
    # A file that failed on some texts must not be judged by the rest.
    if not texts or texts.keys() != reference.keys():
        return row
    divergences = [np.array(text.divergences) for text in texts.values()]
    tokens, count = sum(map(len, divergences)), len(texts)
    mean = float(sum(each.sum() for each in divergences) / tokens)
    # Tokens of one text are alike, so the error is clustered by text.
    residuals = np.array([each.sum() - mean * len(each) for each in divergences])
    se = math.sqrt((residuals**2).sum() * count / (count - 1)) / tokens if count > 1 else None
    return replace(
        row,
        kld=mean,
        kld_se=se,
        kld_interval=None if se is None or count < FEWEST_TEXTS else _interval(mean, se, count),
        kld_p99=float(np.percentile(np.concatenate(divergences), 99)),
        top1_agreement=sum(text.same_top for text in texts.values()) / tokens,
        perplexity_ratio=math.exp(sum(texts[number].nll - reference[number].nll for number in texts) / tokens),
        tokens=tokens,
        texts=count,
    )


def _interval(mean: float, se: float, count: int) -> tuple[float, float]:
    """On a logarithmic scale, because divergences are positive and a few texts have far more than the others."""
    factor = math.exp(se / mean * float(critical_t(np.array([count]))[0])) if mean else 1
    return mean / factor, mean * factor


def is_coarse(reference: Model) -> bool:
    return reference.bits_per_weight < _Q8_0_BITS


def fidelity_warnings(settings: Settings, rows: list[FidelityRow]) -> Iterator[str]:
    if (reference := settings.reference) is None:
        return
    if reference.bits_per_weight < _UNQUANTIZED_BITS:
        yield f"The reference {reference.name} is itself quantized, so divergences leave out its own loss."
    if rows and rows[0].framed and (perplexity := rows[0].reference_perplexity or 0) > MOST_PERPLEXITY:
        yield f"The reference has a perplexity of {perplexity:,.0f} even on the framed text. Try another."
    for model in settings.contestants:
        if model.base == reference.base and model is not reference and model not in settings.compared:
            yield f"{model.name} has another vocabulary than {reference.name}, so its divergence cannot be measured."
    # A smaller cache explains a larger divergence, so only files with the same settings are held against each other.
    models = {model.name: model for model in settings.compared}
    measured = [(models[row.model], row.kld_interval) for row in rows if row.kld_interval]
    for model, (low, _) in measured:
        closer = (other for other, (_, high) in measured if high < low and other.variant == model.variant)
        if smaller := next((other for other in closer if other.bits_per_weight < model.bits_per_weight), None):
            yield f"{model.name} behaves worse than its size suggests: it strays further than {smaller.name}."
