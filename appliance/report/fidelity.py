"""Divergence from the reference, pooled over the texts."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from appliance.core.calls import phase_of
from appliance.core.models import Model, Weights
from appliance.core.settings import Settings
from appliance.methods.fidelity import PHASE, REFERENCE_PHASE
from appliance.report.measurements import Measurements, Row
from appliance.stats.student import critical_t

_Q8_0_BITS, _UNQUANTIZED_BITS = 8, 15


def fidelity_rows(measured: Measurements, settings: Settings) -> list[Row]:
    """Closest first. The reference has no row: its own divergence is unmeasured."""
    if (reference := settings.reference) is None:
        return []
    scored: dict[tuple[str, str], dict[str, Any]] = {}
    for call in measured.calls:
        if phase_of(call.key) in (PHASE, REFERENCE_PHASE) and not call.reply.failure:
            scored.setdefault((phase_of(call.key), call.model), {})[call.key.split("/")[1]] = call.reply.details
    own = scored.get((REFERENCE_PHASE, reference.name), {})
    rows = [
        {"model": model.name, "reference": reference.name, **_pooled(scored.get((PHASE, model.name), {}), own)}
        for model in settings.compared
    ]
    return sorted(rows, key=lambda row: math.inf if row["kld"] is None else row["kld"])


def _pooled(texts: dict[str, Any], reference: dict[str, Any]) -> Row:
    # A file that failed on some texts must not be judged by the rest.
    if not texts or texts.keys() != reference.keys():
        figures = ("kld", "kld_se", "kld_interval", "kld_p99", "top1_agreement", "perplexity_ratio")
        return {**dict.fromkeys(figures), "tokens": 0, "texts": 0}
    divergences = [np.array(text["divergences"]) for text in texts.values()]
    tokens, count = sum(map(len, divergences)), len(texts)
    mean = float(sum(each.sum() for each in divergences) / tokens)
    # Tokens of one text are alike, so the error is clustered by text.
    residuals = np.array([each.sum() - mean * len(each) for each in divergences])
    se = math.sqrt((residuals**2).sum() * count / (count - 1)) / tokens if count > 1 else None
    half = None if se is None else se * float(critical_t(np.array([count]))[0])
    return {
        "kld": mean,
        "kld_se": se,
        "kld_interval": None if half is None else [max(mean - half, 0), mean + half],
        "kld_p99": float(np.percentile(np.concatenate(divergences), 99)),
        "top1_agreement": sum(text["agreed"] for text in texts.values()) / tokens,
        "perplexity_ratio": math.exp(sum(texts[n]["surprise"] - reference[n]["surprise"] for n in texts) / tokens),
        "tokens": tokens,
        "texts": count,
    }


def bits_of(model: Model) -> float:
    return (model.source.bits_per_weight or 0) if isinstance(model.source, Weights) else 0


def is_coarse(reference: Model) -> bool:
    return bits_of(reference) < _Q8_0_BITS


def fidelity_warnings(settings: Settings, rows: list[Row]) -> Iterator[str]:
    if (reference := settings.reference) is None:
        return
    if bits_of(reference) < _UNQUANTIZED_BITS:
        yield f"The reference {reference.name} is itself quantized, so divergences leave out its own loss."
    for model in settings.contestants:
        if model.base == reference.base and model is not reference and model not in settings.compared:
            yield f"{model.name} has another vocabulary than {reference.name}, so its divergence cannot be measured."
    bits = {model.name: bits_of(model) for model in settings.compared}
    measured = [row for row in rows if row["kld_interval"]]
    for row in measured:
        better = (
            o
            for o in measured
            if bits[o["model"]] < bits[row["model"]] and o["kld_interval"][1] < row["kld_interval"][0]
        )
        if smaller := next(better, None):
            yield f"{row['model']} behaves worse than its size suggests: it strays further than {smaller['model']}."
