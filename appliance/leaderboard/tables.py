"""The leaderboard's tables as people read them."""

from appliance.core.wording import counted, usd_text
from appliance.leaderboard.board import Board
from appliance.leaderboard.pooling import FEWEST_ERRORS, HIGH_ERROR_RATE, RECENT_PINGS
from appliance.render.blocks import Table, Text, View
from appliance.render.figures import NOT_MEASURED, figure

_MOST_NAMED = 20  # skipped folders, in the terminal


def board_summary(board: Board) -> View:
    skipped = [Text(f"Skipped {row.run}: {row.reason}.", "warning") for row in board.skipped]
    if len(skipped) > _MOST_NAMED:
        skipped[_MOST_NAMED:] = [Text(f"Skipped {len(skipped) - _MOST_NAMED:,} more; --json lists them.", "warning")]
    if not board.runs:
        return View("", [*skipped, Text("There is no finished run yet. Start with: appliance demo")])
    more = Text("For history and a page for each model: appliance serve")
    return View("", [*skipped, models(board), arena(board), pools(board), more])


def models(board: Board) -> Table:
    headings = ["Model", ">Arena mu ±sigma", ">Grade", ">Correct/partial/wrong", ">Tokens/s", ">P50 s", ">Errors"]
    rows = [
        (
            row.name,
            _in_pool(f"{figure(row.arena_mu)} ±{figure(row.arena_sigma)}", row.arena_pool),
            _in_pool(figure(row.grading_overall), row.grading_pool),
            f"{row.grading_correct:,}/{row.grading_partial:,}/{row.grading_wrong:,}"
            if row.grading_pool
            else NOT_MEASURED,
            _in_pool(figure(row.speed_tokens_per_s, ".0f"), row.speed_pool),
            f"{row.speed_p50_s:.2f} (n={row.speed_n})" if row.speed_n else NOT_MEASURED,
            _errors(row.availability_recent_error_rate, row.availability_high_error_rate),
        )
        for row in board.models
    ]
    note = "Each value is from the model's latest pool. Compare only values with the same label, such as A1 or G1."
    return Table(f"Models, over {counted(len(board.runs), 'run')}", headings, rows, note)


def arena(board: Board) -> Table:
    # Settings come last, here and for grades, because on a phone they would push every number out of sight.
    headings = [">mu", ">sigma", ">mu-3 sigma", ">Games", ">Won", ">Panel", ">Live", ">Cost a round"]
    rows = [
        (
            *(row.name, row.pool, figure(row.mu), figure(row.sigma), figure(row.conservative)),
            f"{row.games:,}*" if row.small_panel_games else f"{row.games:,}",
            *(f"{row.wins:,}", figure(row.panel_score, ".0%"), figure(row.live_score, ".0%")),
            *(usd_text(row.cost_per_round_usd), row.settings),
        )
        for row in board.arena
    ]
    note = "The order is an estimate: ratings within about two sigma may well be equal."
    if any(row.small_panel_games for row in board.arena):
        note += " * Some games had a small panel."
    return Table("Arena", ["Model", "Pool", *headings, "Settings"], rows, note)


def grading(board: Board) -> Table:
    categories = dict.fromkeys(category for row in board.grading for category in row.categories)
    headings = [">Overall", ">Prompts", ">n", ">Runs", *(f">{name.capitalize()}" for name in categories)]
    rows = [
        (
            *(row.name, row.pool, figure(row.overall), f"{row.prompts:,}", f"{row.n:,}", f"{row.runs:,}"),
            *(figure(row.categories.get(name)) for name in categories),
            row.settings,
        )
        for row in board.grading
    ]
    note = "n counts different answers. The order follows the prompts that all models of a pool were graded on."
    return Table("Grading", ["Model", "Pool", *headings, "Settings"], rows, note)


def speed(board: Board) -> Table:
    headings = ["Model", "Pool", ">P50 s", ">P95 s", ">n", ">First token s", ">Tokens/s", ">Runs", ">Marked runs"]
    rows = [
        (
            *(row.name, row.pool, figure(row.p50_s, ".2f"), figure(row.p95_s, ".2f"), f"{row.n:,}"),
            *(figure(row.ttft_p50_s, ".2f"), figure(row.tokens_per_s, ".0f"), f"{row.runs:,}", f"{row.marked_runs:,}"),
        )
        for row in board.speed
    ]
    note = "The order follows tokens/s. P50, P95 and n are of runs whose replies were as long as the pool says."
    return Table("Speed", headings, rows, note)


def availability(board: Board) -> Table:
    rows = [
        (
            *(row.name, f"{row.runs:,}", f"{row.error_count:,}", _errors(row.recent_error_rate, row.high_error_rate)),
            *(figure(row.response_p50_s, ".2f"), row.last_error or NOT_MEASURED),
        )
        for row in board.availability
    ]
    note = f"Lately means the last {RECENT_PINGS} pings. "
    note += f"High means that at least {FEWEST_ERRORS} of them failed, and at least {HIGH_ERROR_RATE:.0%}."
    return Table("Availability", ["Model", ">Pings", ">Errors", ">Lately", ">P50 s", "Last error"], rows, note)


def pools(board: Board) -> Table:
    return Table("Pools", ["Pool", "Measured with"], [(row.pool, row.measured) for row in board.pools])


def _in_pool(text: str, label: str | None) -> str:
    return f"{text} {label}" if label else NOT_MEASURED


def _errors(rate: float | None, high: bool | None) -> str:
    return f"{rate:.0%} high" if high else figure(rate, ".0%")
