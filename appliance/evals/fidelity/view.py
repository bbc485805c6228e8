"""The table and charts of divergence, which the report of any run with a reference shows."""

from collections import Counter
from collections.abc import Iterator

from appliance.evals.common.result import Result
from appliance.evals.fidelity.result import FEWEST_TEXTS, FidelityRow
from appliance.render.blocks import Media, Plot, Point, Table
from appliance.render.figures import figure


def fidelity_tables(result: Result, max_kld: float | None) -> Iterator[Table]:
    if not result.fidelity:
        return
    rows = [
        (
            *(row.model, divergence_text(row), figure(row.kld_p99, ".3f")),
            *(figure(row.top1_agreement, ".1%"), figure(row.perplexity_ratio, ".3f"), row.tokens),
        )
        for row in result.fidelity
    ]
    first = result.fidelity[0]
    note = f"The reference's own perplexity is {figure(first.reference_perplexity, ',.1f')}."
    if first.framed:
        note += " It predicts raw text poorly, so the text was framed as a reply."
    if 0 < first.texts < FEWEST_TEXTS:
        note += f" An interval needs {FEWEST_TEXTS} texts, or pieces of 2,000 characters."
    legend = "How far each file's next-token distribution strays from the reference's. Lower is closer."
    headings = ["Model", ">KL divergence", ">99% KLD", ">Same top", ">PPL ratio", ">Tokens"]
    yield Table(
        f"Fidelity to {first.reference}", headings, rows, note, Media.SCREEN, legend, list(_plots(result, max_kld))
    )


def divergence_text(row: FidelityRow) -> str:
    bounds = row.kld_interval
    return figure(row.kld, ".4f") + (f" ({bounds[0]:.4f}-{bounds[1]:.4f})" if bounds else "")


def _plots(result: Result, max_kld: float | None) -> Iterator[Plot]:
    models = {model.name: model for model in result.models}
    quants = Counter(models[row.model].quant for row in result.fidelity)
    labels = {m.name: m.quant.upper() if m.quant and quants[m.quant] == 1 else m.name for m in result.models}
    unit, scale = ("GB", 1e9) if (models[result.fidelity[0].model].size_bytes or 0) > 1e9 else ("MB", 1e6)
    sizes = {model.name: (model.size_bytes or 0) / scale for model in result.models}
    for against, values in (
        (f"size in {unit}", sizes),
        ("tokens a second", {row.model: row.tokens_per_s for row in result.speed if row.tokens_per_s}),
    ):
        points = [
            Point(values[row.model], row.kld, labels[row.model], row.kld_interval)
            for row in result.fidelity
            if row.kld is not None and row.model in values
        ]
        limit = ("max_kld", max_kld) if max_kld else None
        yield Plot(f"KL divergence against {against}", points, logarithmic=True, limit=limit)
