"""The leaderboard's tables as people read them."""

from appliance.core.wording import counted, usd_text
from appliance.leaderboard.board import Board
from appliance.leaderboard.pooling import FEWEST_ERRORS, HIGH_ERROR_RATE, RECENT_PINGS, Row
from appliance.render.blocks import Table, Text, View
from appliance.render.figures import NOT_MEASURED, figure

_MOST_NAMED = 20  # skipped folders, in the terminal


def board_summary(board: Board) -> View:
    skipped = [Text(f"Skipped {each['run']}: {each['reason']}.", "warning") for each in board["skipped"]]
    if len(skipped) > _MOST_NAMED:
        skipped[_MOST_NAMED:] = [Text(f"Skipped {len(skipped) - _MOST_NAMED:,} more; --json lists them.", "warning")]
    if not board["runs"]:
        return View("", [*skipped, Text("There is no finished run yet. Start with: appliance demo")])
    more = Text("For history and a page for each model: appliance serve")
    return View("", [*skipped, headline(board), arena(board["arena"]), pools(board["pools"]), more])


def _in_pool(row: Row, table: str, text: str) -> str:
    return f"{text} {row[f'{table}_pool']}" if row[f"{table}_pool"] else NOT_MEASURED


def _errors(rate: float | None, high: bool | None) -> str:
    return figure(rate, ".0%") + " high" * bool(high)


def headline(board: Board) -> Table:
    rows = [
        (
            row["name"],
            _in_pool(row, "arena", f"{figure(row['arena_mu'])} ±{figure(row['arena_sigma'])}"),
            _in_pool(row, "grading", figure(row["grading_overall"])),
            "/".join(figure(row[f"grading_{name}"], ",") for name in ("correct", "partial", "wrong"))
            if row["grading_pool"]
            else NOT_MEASURED,
            _in_pool(row, "speed", figure(row["speed_tokens_per_s"], ".0f")),
            f"{row['speed_p50_s']:.2f} (n={row['speed_n']})" if row["speed_n"] else NOT_MEASURED,
            _errors(row["availability_recent_error_rate"], row["availability_high_error_rate"]),
        )
        for row in board["models"]
    ]
    return Table(
        f"Models, over {counted(len(board['runs']), 'run')}",
        ["Model", ">Arena mu ±sigma", ">Grade", ">Correct/partial/wrong", ">Tokens/s", ">P50 s", ">Errors"],
        rows,
        "Each value is from the model's latest pool. Compare only values with the same label, such as A1 or G1.",
    )


def arena(rows: list[Row]) -> Table:
    return Table(
        "Arena",
        [
            "Model",
            "Pool",
            "Settings",
            ">mu",
            ">sigma",
            ">mu-3 sigma",
            ">Games",
            ">Won",
            ">Panel",
            ">Live",
            ">Cost a round",
        ],
        [
            (
                *(
                    row["name"],
                    row["pool"],
                    row["settings"],
                    *(figure(row[k]) for k in ("mu", "sigma", "conservative")),
                ),
                *(f"{row['games']:,}{'*' * bool(row['small_panel_games'])}", f"{row['wins']:,}"),
                *(
                    figure(row["panel_score"], ".0%"),
                    figure(row["live_score"], ".0%"),
                    usd_text(row["cost_per_round_usd"]),
                ),
            )
            for row in rows
        ],
        "The order is an estimate: ratings within about two sigma may well be equal."
        + " * Some games had a small panel." * any(row["small_panel_games"] for row in rows),
    )


def grading(rows: list[Row]) -> Table:
    categories = list(dict.fromkeys(category for row in rows for category in row["categories"]))
    return Table(
        "Grading",
        [
            "Model",
            "Pool",
            "Settings",
            ">Overall",
            ">Prompts",
            ">n",
            ">Runs",
            *(f">{name.capitalize()}" for name in categories),
        ],
        [
            (
                *(
                    row["name"],
                    row["pool"],
                    row["settings"],
                    figure(row["overall"]),
                    f"{row['prompts']:,}",
                    f"{row['n']:,}",
                    f"{row['runs']:,}",
                ),
                *(figure(row["categories"].get(name)) for name in categories),
            )
            for row in rows
        ],
        "n counts different answers. The order follows the prompts that all models of a pool were graded on.",
    )


def speed(rows: list[Row]) -> Table:
    return Table(
        "Speed",
        ["Model", "Pool", ">P50 s", ">P95 s", ">n", ">First token s", ">Tokens/s", ">Runs", ">Grades runs"],
        [
            (
                *(row["name"], row["pool"], figure(row["p50_s"], ".2f"), figure(row["p95_s"], ".2f"), f"{row['n']:,}"),
                *(figure(row["ttft_p50_s"], ".2f"), figure(row["tokens_per_s"], ".0f")),
                *(f"{row['runs']:,}", f"{row['marked_runs']:,}"),
            )
            for row in rows
        ],
        "The order follows tokens/s. P50, P95 and n are of runs whose replies were as long as the pool says.",
    )


def availability(rows: list[Row]) -> Table:
    return Table(
        "Availability",
        ["Model", ">Pings", ">Errors", ">Lately", ">P50 s", "Last error"],
        [
            (
                *(row["name"], f"{row['runs']:,}", f"{row['error_count']:,}"),
                _errors(row["recent_error_rate"], row["high_error_rate"]),
                *(figure(row["response_p50_s"], ".2f"), row["last_error"] or NOT_MEASURED),
            )
            for row in rows
        ],
        f"Lately means the last {RECENT_PINGS} pings. "
        f"High means that at least {FEWEST_ERRORS} of them failed, and at least {HIGH_ERROR_RATE:.0%}.",
    )


def pools(rows: list[Row]) -> Table:
    return Table("Pools", ["Pool", "Measured with"], [(row["pool"], row["measured"]) for row in rows])
