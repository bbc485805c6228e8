"""The parts of a summary that every kind of run has: warnings, speed, hardware and cost."""

from collections.abc import Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from appliance.core.wording import size_text, usd_text
from appliance.evals.common.grids import grids_of
from appliance.evals.common.result import Result
from appliance.evals.fidelity.result import divergence_text, reference_sentence
from appliance.evals.speed.result import OTHER_LENGTH, by_pace
from appliance.render.tables import NOT_MEASURED, drawn, figure, plain, table


def speed_summary(result: Result) -> Group:
    hardware = result["hardware"]
    rig = ", ".join(filter(None, [hardware["cpu"], *(gpu["name"] for gpu in hardware["gpus"]), hardware["location"]]))
    order = [row["model"] for row in by_pace(result["speed"])]
    return Group(plain(f"Speed, measured from {rig}", "bold"), *warnings(result), "", *measurements(result, order))


def fidelity_summary(result: Result) -> Group:
    return Group(*warnings(result), *measurements(result, [row["model"] for row in result["fidelity"]]))


def suite_summary(result: Result) -> Group:
    headline = [plain(line, "bold") for line in result.get("conclusion", [])]
    timings: list[RenderableType] = _timings(by_pace(result["speed"])) if result["speed"] else []
    return Group(*warnings(result), *drawn(grids_of(result)), *timings, *_cost(result["cost"]), *headline)


def _fidelity(rows: list[dict[str, Any]]) -> list[RenderableType]:
    cells = (
        (
            *(row["model"], divergence_text(row), figure(row["kld_p99"], ".3f")),
            *(figure(row["top1_agreement"], ".1%"), figure(row["perplexity_ratio"], ".3f"), f"{row['tokens']:,}"),
        )
        for row in rows
    )
    headings = [">KL divergence", ">99%", ">Same top", ">PPL ratio", ">Tokens"]
    return (
        [table([f"Against {rows[0]['reference']}", *headings], cells), plain(f"{reference_sentence(rows)}\n", "dim")]
        if rows
        else []
    )


def warnings(result: Result) -> list[RenderableType]:
    return [plain(f"Warning: {warning}", "yellow") for warning in result["warnings"]]


def measurements(result: Result, order: Sequence[str]) -> list[RenderableType]:
    places = {name: place for place, name in enumerate(order)}
    parts = _fidelity(result["fidelity"])
    for rows in filter(None, (result["speed"], result["speed_at_depth"])):
        parts += _timings(by_pace(rows))
    models = sorted(result["models"], key=lambda model: places.get(model["name"], len(places)))
    return [*parts, _hardware(result, models), "", *_cost(result["cost"])]


def _timings(rows: list[dict[str, Any]]) -> list[RenderableType]:
    first = f"At depth {rows[0]['depth']:,}" if "depth" in rows[0] else "Model"
    timings = table(
        [first, ">P50 s", ">P95 s", ">n", ">First s", ">In/s", ">Out/s", ">Tokens", "Tier"],
        (
            (
                row["model"] + " *" * bool(row["marks"]),
                *(NOT_MEASURED if row["other_length"] else figure(row[key], ".2f") for key in ("p50_s", "p95_s")),
                *(row["n"], figure(row["ttft_p50_s"], ".2f")),
                *(figure(row[key], ".0f") for key in ("prompt_tokens_per_s", "tokens_per_s", "output_tokens")),
                row["tier"] or NOT_MEASURED,
            )
            for row in rows
        ),
    )
    return [timings, plain(f"{OTHER_LENGTH}\n" if any(row["other_length"] for row in rows) else "", "dim")]


def _hardware(result: Result, models: list[dict[str, Any]]) -> Table:
    peaks = {row["model"]: row for row in result["telemetry"]["models"]}
    speeds = {row["model"]: row for row in result["speed"]}
    has_gpu = any(model.get("gpu_layers") for model in models)
    rows = []
    for model in models:
        own, speed = peaks.get(model["name"], {}), speeds.get(model["name"], {})
        ram, vram = (
            size_text(own[key]) if own.get(key) else NOT_MEASURED for key in ("peak_ram_bytes", "peak_vram_bytes")
        )
        on_gpu = (vram, figure(own.get("peak_power_w"), ".0f"), figure(speed.get("joules_per_token"), ".2f"))
        device = model.get("placement") or model["device"] or NOT_MEASURED
        rows.append((model["name"], device, figure(speed.get("load_s")), ram, *on_gpu * has_gpu))
    return table(["Model", "Ran on", ">Load s", ">Peak RAM", *(">Peak VRAM", ">Peak W", ">J/token") * has_gpu], rows)


def _cost(cost: dict[str, Any]) -> list[RenderableType]:
    if not cost["models"]:
        return []
    rows = [
        (m["model"], f"{m['prompt_tokens']:,}", f"{m['output_tokens']:,}", usd_text(m["usd"])) for m in cost["models"]
    ]
    phases = ", ".join(f"{phase['phase']} {usd_text(phase['usd'])}" for phase in cost["phases"])
    total = f"Cost: {'at most ' * cost['estimated']}{usd_text(cost['usd'])} ({phases})"
    unknown = "Cost: unknown, because a model has no `price`."
    return [
        table(["Model", ">Tokens in", ">Tokens out", ">Cost"], rows),
        plain(unknown if cost["usd"] is None else total),
        "",
    ]
