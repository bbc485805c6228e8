"""Divergence from the reference, pooled over the texts."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from appliance.core.calls import phase_of
from appliance.core.models import Model
from appliance.core.settings import Settings
from appliance.evals.common.measurements import Measurements, Row
from appliance.evals.fidelity.method import FRAMED, MOST_PERPLEXITY, PHASE, REFERENCE_PHASE
from appliance.render.tables import figure
from appliance.stats.intervals import critical_t

FEWEST_TEXTS = 5  # for an interval
_Q8_0_BITS, _UNQUANTIZED_BITS = 8, 15


def fidelity_rows(measured: Measurements, settings: Settings) -> list[Row]:
    """Closest first. The reference has no row: its own divergence is unmeasured."""
    if (reference := settings.reference) is None:
        return []
    scored: dict[tuple[str, str], dict[str, Any]] = {}
    for call in measured.calls:
        if phase_of(call.key) in (PHASE, REFERENCE_PHASE) and not call.reply.failure:
            scored.setdefault((phase_of(call.key), call.model), {})[call.key.split("/")[1]] = vars(call.reply.scored)
    framed = any(number.startswith(FRAMED) for texts in scored.values() for number in texts)

    def texts_of(phase: str, model: Model) -> dict[str, Any]:
        return {n: text for n, text in scored.get((phase, model.name), {}).items() if n.startswith(FRAMED) == framed}

    own = texts_of(REFERENCE_PHASE, reference)
    surprise, tokens = (sum(text[key] for text in own.values()) for key in ("nll", "tokens"))
    common = {"reference": reference.name, "reference_perplexity": math.exp(surprise / tokens) if tokens else None}
    rows = [
        {"model": model.name, **common, "framed": framed, **_pooled(texts_of(PHASE, model), own)}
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
    return {
        "kld": mean,
        "kld_se": se,
        "kld_interval": None if se is None or count < FEWEST_TEXTS else _interval(mean, se, count),
        "kld_p99": float(np.percentile(np.concatenate(divergences), 99)),
        "top1_agreement": sum(text["same_top"] for text in texts.values()) / tokens,
        "perplexity_ratio": math.exp(sum(texts[n]["nll"] - reference[n]["nll"] for n in texts) / tokens),
        "tokens": tokens,
        "texts": count,
    }


def _interval(mean: float, se: float, count: int) -> list[float]:
    """On a logarithmic scale, because divergences are positive and a few texts have far more than the others."""
    factor = math.exp(se / mean * float(critical_t(np.array([count]))[0])) if mean else 1
    return [mean / factor, mean * factor]


def divergence_text(row: Row) -> str:
    bounds = row.get("kld_interval")
    return figure(row.get("kld"), ".4f") + (f" ({bounds[0]:.4f}-{bounds[1]:.4f})" if bounds else "")


def reference_sentence(rows: list[Row]) -> str:
    first = rows[0]
    framed = " It makes nothing of raw text, so the text was framed as a reply." * first["framed"]
    few = f" An interval needs {FEWEST_TEXTS} texts, or pieces of 2,000 characters." * (
        0 < first["texts"] < FEWEST_TEXTS
    )
    return f"The reference's own perplexity is {figure(first['reference_perplexity'], ',.1f')}.{framed}{few}"


def is_coarse(reference: Model) -> bool:
    return reference.bits_per_weight < _Q8_0_BITS


def fidelity_warnings(settings: Settings, rows: list[Row]) -> Iterator[str]:
    if (reference := settings.reference) is None:
        return
    if reference.bits_per_weight < _UNQUANTIZED_BITS:
        yield f"The reference {reference.name} is itself quantized, so divergences leave out its own loss."
    if rows and rows[0]["framed"] and (perplexity := rows[0]["reference_perplexity"] or 0) > MOST_PERPLEXITY:
        yield f"The reference has a perplexity of {perplexity:,.0f} even on the framed text. Try another."
    for model in settings.contestants:
        if model.base == reference.base and model is not reference and model not in settings.compared:
            yield f"{model.name} has another vocabulary than {reference.name}, so its divergence cannot be measured."
    bits = {model.name: model.bits_per_weight for model in settings.compared}
    measured = [row for row in rows if row["kld_interval"]]
    for row in measured:
        better = (
            o
            for o in measured
            if bits[o["model"]] < bits[row["model"]] and o["kld_interval"][1] < row["kld_interval"][0]
        )
        if smaller := next(better, None):
            yield f"{row['model']} behaves worse than its size suggests: it strays further than {smaller['model']}."
