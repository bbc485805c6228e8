"""The tables of whichever parts a result has."""

from collections.abc import Iterator

from appliance.core.wording import usd_text
from appliance.evals.arena.blind_spots import FEWEST_CHANCES
from appliance.evals.common.measurements import Row
from appliance.evals.common.result import Result
from appliance.render.tables import NOT_MEASURED, Grid, figure, with_range


def grids_of(result: Result) -> list[Grid]:
    parts = {"availability": _availability, "grading": _grading, "standings": _arena, "detection": _vision}
    return [grid for key, grids in parts.items() if result.get(key) for grid in grids(result)]


def _availability(result: Result) -> Iterator[Grid]:
    rows = [
        (row["model"], row["status"] or NOT_MEASURED, figure(row["response_s"], ".3f"), row["error"] or "answered")
        for row in result["availability"]
    ]
    yield Grid("Availability", ["Model", ">HTTP", ">Seconds", "Outcome"], rows)


def _grading(result: Result) -> Iterator[Grid]:
    rows = result["grading"]
    yield Grid(
        "Grading, 0 to 100",
        ["Model", ">Overall", ">n", ">Correct", ">Partial", ">Wrong", "Judge"],
        [
            (
                *(row["model"], _overall(row)),
                *(row["n"], row["correct"], row["partial"], row["wrong"], ", ".join(row["judges"])),
            )
            for row in rows
        ],
        "In brackets are 95% intervals.",
    )
    yield Grid(
        "By category",
        ["Model", *(f">{category.capitalize()}" for category in rows[0]["categories"])],
        [(row["model"], *map(figure, row["categories"].values())) for row in rows],
    )
    yield Grid(
        "Cross-check",
        ["Judge", "Second judge", ">n", ">Second is higher by", ">Apart by", ">Same class"],
        [
            (
                *(row["judge"], row["second_judge"], row["n"], figure(row["mean_difference"], "+.1f")),
                *(figure(row["mean_absolute_difference"]), figure(row["same_class"], ".0%")),
            )
            for row in result["cross_check"]
        ],
        "The second judge's values count for nothing else.",
    )


def _overall(row: Row) -> str:
    """Its interval is lopsided near 0 and 100."""
    interval = row["overall_interval"]
    return f"{row['overall']:.1f} ({interval[0]:.0f}-{interval[1]:.0f})" if interval else "unranked"


def _arena(result: Result) -> Iterator[Grid]:
    yield Grid(
        "Standings",
        [
            "Contestant",
            ">Won",
            ">Drawn",
            ">Lost",
            ">Panel",
            ">Live",
            ">Upvotes",
            ">Decisive",
            ">Blind spots",
            ">Cost a round",
        ],
        [
            (
                *(row["model"], row["wins"], row["draws"], row["losses"]),
                *(figure(row["panel_score"], ".0%"), figure(row["live_score"], ".0%")),
                *(f"{row['upvotes']}/{row['votes']}", row["decisive_turns"], _blind_spots(row)),
                usd_text(row["cost_per_round_usd"]),
            )
            for row in result["standings"]
        ],
        f"The live score decides nothing. Blind spots get a rate from {FEWEST_CHANCES} chances on.",
    )
    outcomes = {
        "picks": "most picks",
        "mean": "higher mean",
        "id": "no clear winner: a draw for all",
        None: "not judged",
    }
    yield Grid(
        "Rounds",
        ["Scenario", "Winner", "By", ">Judges"],
        [
            (each["scenario"], each["winner"] or NOT_MEASURED, outcomes[each["decided_by"]], len(each["ballots"]))
            for each in result["rounds"]
        ],
    )
    yield Grid(
        "Councils",
        ["Council", "Members", "Chair", ">Saved, best case", ">Saved, net"],
        [
            (
                *(row["name"], ", ".join(row["members"]), row["chair"]),
                *(usd_text(row["best_case_saving_usd"]), usd_text(row["net_saving_usd"])),
            )
            for row in result["councils"]
        ],
        "The best case counts only rounds that it won for less. The net figure also pays for all the others.",
    )
    yield Grid(
        "Judge agreement",
        ["Judge", ">Picked the winner", ">Share"],
        [
            (row["judge"], f"{row['agreed']}/{row['rounds']}", figure(row["agreement"], ".0%"))
            for row in result["panel"]
        ],
        "This is conformity, not correctness.",
    )


def _blind_spots(row: Row) -> str:
    counts = f"{row['blind_spots']}/{row['blind_spot_chances']}" if row["blind_spot_chances"] else NOT_MEASURED
    return counts if row["blind_spot_rate"] is None else f"{row['blind_spot_rate']:.0%} ({counts})"


def _vision(result: Result) -> Iterator[Grid]:
    yield Grid(
        f"Defects in {len(result['images']):,} images",
        ["Contestant", ">Recall", ">Precision", ">False alarms", ">Found", ">Missed", ">No answer"],
        [
            (
                row["model"] + " (council)" * bool(row["members"]),
                *(with_range(row[key], row[f"{key}_interval"]) for key in ("recall", "precision", "false_alarm_rate")),
                *(row["found"], row["missed"], row["unanswered"]),
            )
            for row in result["detection"]
        ],
        "In brackets are 95% intervals.",
    )
