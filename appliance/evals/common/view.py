"""What the view of every kind of run has: its frame, and the tables of measurements, cost and files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from appliance.core.wording import counted, usd_text
from appliance.evals.common.cost import Cost, Spend
from appliance.evals.common.result import Result
from appliance.evals.fidelity.view import divergence_text, fidelity_tables
from appliance.evals.speed.view import speed_table
from appliance.render.blocks import Block, Finding, Media, Plot, Point, Strip, Strips, Table, Text, View
from appliance.render.figures import figure, size_figure

_TIMELINES = (
    ("VRAM in use, GB", "vram_used_bytes", 1e9),
    ("GPU power, W", "power_w", 1),
    ("GPU use, %", "utilization_percent", 1),
    ("GPU temperature, °C", "temperature_c", 1),
    ("The loaded model's RAM, GB", "model_ram_bytes", 1e9),
    ("CPU use, %", "cpu_percent", 1),
)


def run_view(
    result: Result,
    blocks: Iterable[Block],
    *,
    title: str = "",
    extent: Sequence[str] = (),
    finding: Finding | None = None,
    appendix: Iterable[Block] = (),
    limits: Sequence[str] = (),
    max_kld: float | None = None,
) -> View:
    """The kind's own `blocks` come first, then what every run measures, and then its `appendix`."""
    hardware = result.hardware
    machine = ", ".join(filter(None, [hardware.cpu, *(gpu.name for gpu in hardware.gpus), hardware.location]))
    footer = [
        f"Measured on {result.date} by appliance {result.appliance}, method {result.method}, on {machine}.",
        *limits,
    ]
    speeds = (speed_table(rows) for rows in (result.speed, result.speed_at_depth) if rows)
    measured = (*fidelity_tables(result, max_kld), *speeds, _machine(result), _cost(result.cost))
    return View(
        title or result.kind.capitalize(),
        [*blocks, *measured, *appendix, _files(result), *(Text(line, "soft") for line in footer)],
        " · ".join([f"appliance {result.kind}", *extent, f"seed {result.seed}", f"revision {result.method_revision}"]),
        finding,
        result.false_labels,
        [line for line in result.warnings if line not in result.false_labels],
    )


def overview(result: Result, scores: Mapping[str, Sequence[object]], headings: Sequence[str] = ()) -> Table:
    """All figures of a file in one row, for posting. `scores` holds the models in order, with the kind's own cells."""
    paces = {row.model: figure(row.tokens_per_s, ".0f") for row in result.speed}
    divergences = {row.model: divergence_text(row) for row in result.fidelity}
    divergences |= {row.reference: "reference" for row in result.fidelity}
    sizes = {model.name: size_figure(model.size_bytes) for model in result.models}
    hashes = {m.name: f"{m.sha256[0][:12]} {m.variant or ''}".strip() for m in result.models if m.sha256}
    rows = [
        (name, *own, *(each.get(name) for each in (sizes, divergences, paces, hashes))) for name, own in scores.items()
    ]
    return Table("", ["Model", *headings, ">Size", ">KL divergence", ">Tokens/s", "SHA256"], rows, media=Media.MARKDOWN)


def _machine(result: Result) -> Table:
    models, speeds = {each.name: each for each in result.models}, {row.model: row for row in result.speed}
    headings, rows = ["Model", "Ran on", ">Load s", ">Peak RAM"], []
    if any(model.gpu_layers for model in result.models):
        headings += [">Peak VRAM", ">Peak W", ">Wh", ">J/token"]
    for peaks in result.telemetry.models:
        model, speed = models[peaks.model], speeds.get(peaks.model)
        cells = (
            *(model.name, model.placement or model.device, figure(speed.load_s if speed else None)),
            *(size_figure(peaks.peak_ram_bytes), size_figure(peaks.peak_vram_bytes), figure(peaks.peak_power_w, ".0f")),
            *(figure(peaks.energy_j, scale=1 / 3600), figure(speed.joules_per_token if speed else None, ".2f")),
        )
        rows.append(cells[: len(headings)])
    legend, charts = "Bars show when each model was loaded.", list(_timelines(result))
    return Table("The machine during the run", headings, rows, media=Media.SCREEN, legend=legend, charts=charts)


def _timelines(result: Result) -> Iterator[Plot | Strips]:
    if not (series := result.telemetry.series):
        return
    unit, seconds = (" min", 60) if series[-1].t_s > 300 else (" s", 1)
    loaded, start, whole = defaultdict(list), 0.0, (0, series[-1].t_s / seconds)
    for model, moments in groupby(series, lambda moment: moment.model):
        loaded[model].append((start, start := list(moments)[-1].t_s / seconds))
    strips = [Strip(name, counted(loads, "load"), ranges=loaded[name]) for name, loads in result.model_loads.items()]
    yield Strips(strips, whole, unit)
    for caption, name, scale in _TIMELINES:
        points = [
            Point(each.t_s / seconds, value / scale) for each in series if (value := getattr(each, name)) is not None
        ]
        if len(points) > 1:
            yield Plot(caption, points, joined=True, x_covers=whole, y_covers=[0])


def _cost(cost: Cost) -> Table:
    def amount(spend: Spend) -> str:
        return f"at most {usd_text(spend.usd)}" if spend.estimated and spend.usd else usd_text(spend.usd)

    rows = [(m.model, m.calls, m.prompt_tokens, m.output_tokens, amount(m)) for m in cost.models]
    phases = ", ".join(f"{each.phase} {usd_text(each.usd)}" for each in cost.phases)
    note = "Cost: unknown, because a model has no `price`." if cost.usd is None else f"Cost: {amount(cost)} ({phases})"
    return Table("API calls", ["Model", ">Calls", ">Tokens in", ">Tokens out", ">Cost"], rows, note, Media.SCREEN)


def _files(result: Result) -> Table:
    rows = [
        (
            m.name,
            ", ".join(m.families),
            m.role,
            size_figure(m.size_bytes),
            " ".join([*m.sha256, *m.served_by, m.variant or ""]),
        )
        for m in result.models
    ]
    note = f"A dash stands for a value that was not measured. {' '.join(result.hardware.engines)}"
    return Table(
        "Files", ["Model", "Family", "Role", ">Size", "SHA256, or the model that answered"], rows, note, Media.PAGE
    )
