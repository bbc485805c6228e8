"""An arena's tables, its chart of cost, and its replay."""

from appliance.core.wording import usd_text
from appliance.evals.arena.blind_spots import FEWEST_CHANCES
from appliance.evals.arena.judged_rounds import JudgedRound
from appliance.evals.arena.result import ArenaResult, ArenaStanding
from appliance.evals.common.view import run_view
from appliance.render.blocks import Plot, Point, Table, Template, View
from appliance.render.figures import NOT_MEASURED, figure

_DECIDED_BY = {"picks": "most picks", "mean": "higher mean", "id": "no clear winner: a draw", None: "not judged"}


def arena_view(result: ArenaResult) -> View:
    rounds = [(r.scenario, r.winner, _DECIDED_BY[r.decided_by], len(r.ballots)) for r in result.rounds]
    councils = [
        (row.name, ", ".join(row.members), row.chair, usd_text(row.best_case_saving_usd), usd_text(row.net_saving_usd))
        for row in result.councils
    ]
    blocks = (
        _standings(result.standings),
        Table("Rounds", ["Scenario", "Winner", "By", ">Judges"], rounds),
        Table(
            "Councils",
            ["Council", "Members", "Chair", ">Saved, best case", ">Saved, net"],
            councils,
            "The best case counts only rounds that it won for less. The net figure also pays for all the others.",
        ),
        Table(
            "Judge agreement",
            ["Judge", ">Picked the winner", ">Share"],
            [(row.judge, f"{row.agreed}/{row.rounds}", figure(row.agreement, ".0%")) for row in result.panel],
            "This is conformity, not correctness.",
        ),
        Template("evals/arena/replay.html", {"rounds": result.rounds, "ballots": _ballots}),
    )
    return run_view(result, blocks, limits=result.limits)


def _standings(standings: list[ArenaStanding]) -> Table:
    rows = [
        (
            *(row.model, row.wins, row.draws, row.losses, figure(row.panel_score, ".0%")),
            *(figure(row.live_score, ".0%"), f"{row.upvotes}/{row.votes}", row.decisive_turns),
            *(_blind_spots(row), usd_text(row.cost_per_round_usd)),
        )
        for row in standings
    ]
    points = [
        Point(100 * row.cost_per_round_usd, 100 * row.panel_score, row.model)
        for row in standings
        if row.cost_per_round_usd is not None and row.panel_score is not None
    ]
    figures = [">Won", ">Drawn", ">Lost", ">Panel", ">Live", ">Upvotes", ">Decisive", ">Blind spots", ">Cost a round"]
    note = f"The live score decides nothing. Blind spots get a rate from {FEWEST_CHANCES} chances on."
    plot = Plot("The panel's score against US cents a round", points, x_covers=[0])
    return Table("Standings", ["Contestant", *figures], rows, note, charts=[plot])


def _blind_spots(row: ArenaStanding) -> str:
    counts = f"{row.blind_spots}/{row.blind_spot_chances}" if row.blind_spot_chances else NOT_MEASURED
    return counts if row.blind_spot_rate is None else f"{row.blind_spot_rate:.0%} ({counts})"


def _ballots(played: JudgedRound) -> Table:
    rows = [
        (
            name,
            *(f"{own[name]:g}{' ✓' if played.picks[judge] == name else ''}" for judge, own in played.ballots.items()),
            figure(played.means[name]),
            "; ".join(each.aspect for each in played.chances if each.missed and each.model == name) or None,
        )
        for name in played.order
    ]
    return Table("", ["The panel", *(f">{judge}" for judge in played.ballots), ">Mean", "Blind spots"], rows)
