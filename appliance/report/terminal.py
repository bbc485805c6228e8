"""A battle's result on one screen."""

import io
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Table

from appliance.core.wording import counted, size_text, usd_text
from appliance.report.result import Result
from appliance.report.tables import NOT_MEASURED, figure, plain, strength_text, table, with_margin


def battle_summary(result: Result) -> Group:
    extent = ", ".join(
        counted(number, noun)
        for number, noun in (
            (len(result["ranking"]), "contestant"),
            (len(result["questions"]), "question"),
            (result["rounds"], "round"),
            (len(result["duels"]), "duel"),
            (len(result["challenges"]), "challenge"),
        )
    )
    parts: list[RenderableType] = [
        plain(result["topic"], "bold"),
        plain(f"Method {result['method']}, seed {result['seed']}: {extent}"),
        *(plain(f"Warning: {warning}", "yellow") for warning in result["warnings"]),
        "",
        _ranking(result),
        "",
        *map(plain, result["conclusion"]),
        "",
        _opinions(result),
        "",
        _jurors(result),
        "",
        _models(result),
        "",
        *_cost(result["cost"]),
        plain(" ".join(result["limits"]), "dim"),
    ]
    return Group(*parts)


def battle_page(result: Result) -> str:
    console = Console(record=True, file=io.StringIO(), width=110)
    console.print(battle_summary(result))
    console.print("", table(["Model", "SHA256"], ((m["name"], "\n".join(m["sha256"])) for m in result["models"])))
    return console.export_html(inline_styles=True)


def _ranking(result: Result) -> Table:
    return table(
        [">#", "Model", ">Score", ">Peer", ">Chall.", ">Cons.", ">Strength", ">Bracket"],
        (
            (
                place,
                row["model"],
                with_margin(row["score"], row["score_interval"], ".1f", scale=100),
                *(figure(row[part], scale=100) for part in ("peer", "challenge", "consistency")),
                strength_text(row),
                row["group"],
            )
            for place, row in enumerate(result["ranking"], 1)
        ),
    )


def _opinions(result: Result) -> Table:
    return table(
        ["Model", ">Self-grade", ">Score / 10", ">Jurors' grade", ">Justified attacks"],
        (
            (
                row["model"],
                *(figure(row["self_grade"]), figure(row["score"], scale=10), figure(row["mean_grade"])),
                f"{row['justified_attacks']} of {row['attacks']}",
            )
            for row in result["ranking"]
        ),
    )


def _jurors(result: Result) -> Table:
    return table(
        ["Juror", ">Audit", ">Duels", ">Seat bias", ">Longer wins", ">Agreement"],
        (
            (
                row["juror"],
                f"{row['hits']}/{row['controls']} {'passed' if row['passed'] else 'failed'}"
                if row["controls"]
                else NOT_MEASURED,
                row["duels"],
                figure(row["seat_bias"], "+.2f"),
                *(figure(row[share], ".0%") for share in ("prefers_longer", "agreement")),
            )
            for row in result["jury"]
            if row["duels"] or row["controls"]
        ),
    )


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


def _models(result: Result) -> Table:
    speeds = {row["model"]: row for row in result["speed"]}
    peaks = {row["model"]: row["peak_ram_bytes"] for row in result["telemetry"]["models"]}
    places = {row["model"]: place for place, row in enumerate(result["ranking"])}
    rows = []
    for model in sorted(result["models"], key=lambda model: places.get(model["name"], len(places))):
        speed, peak = speeds.get(model["name"], {}), peaks.get(model["name"])
        rows.append(
            (
                model["name"],
                model["device"] or NOT_MEASURED,
                *(figure(speed.get(key), ".2f") for key in ("p50_s", "p95_s")),
                *(figure(speed.get(key), ".0f") for key in ("n", "output_tokens", "tokens_per_s")),
                size_text(peak) if peak else NOT_MEASURED,
            )
        )
    return table(["Model", "Device", ">P50 s", ">P95 s", ">n", ">Tokens", ">Tokens/s", ">Peak RAM"], rows)
