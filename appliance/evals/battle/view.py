"""A battle's advice, ranking, jury and questions."""

from collections import Counter
from dataclasses import replace

from appliance.core.grouping import grouped
from appliance.core.wording import counted
from appliance.evals.battle.result import BattleResult, RankingRow
from appliance.evals.battle.score import WEIGHTS
from appliance.evals.battle.transcript import SHARE_OF_A, Duel
from appliance.evals.common.view import overview, run_view
from appliance.render.blocks import Finding, Media, Strip, Strips, Table, Template, Text, View
from appliance.render.figures import figure, with_margin, with_range


def battle_view(result: BattleResult) -> View:
    counts = len(result.ranking), len(result.questions), result.rounds, len(result.duels), len(result.challenges)
    extent = map(counted, counts, ("contestant", "question", "round", "duel", "challenge"))
    decision = result.decision
    lead = [line for line in (decision.summary, decision.next_step) if line] if decision else []
    posted = overview(result, {row.model: (_score(row), row.group) for row in result.ranking}, [">Score", ">Bracket"])
    parts = ("answers", "duels", "challenges", "grades")
    by_question = {part: grouped(getattr(result, part), lambda each: each.question) for part in parts}
    questions = Template("evals/battle/questions.html", vars(result) | by_question | {"verdicts": _verdicts})
    view = run_view(
        result,
        [_ranking(result), posted, *map(Text, result.conclusion[len(lead) :]), _head_to_head(result), _jury(result)],
        title=result.topic,
        extent=[f"method {result.method}", *extent],
        finding=_finding(result),
        appendix=[_opinions(result), questions],
        limits=result.limits,
        max_kld=result.recommendation.max_kld if result.recommendation else None,
    )
    return replace(view, decision=Finding(lead[0], lead[1:], decision.command)) if decision else view


def _finding(result: BattleResult) -> Finding | None:
    if advice := result.recommendation:
        return Finding(advice.headline, advice.evidence, advice.command, advice.rule)
    if result.decision:
        return None
    headline = f"{result.winner} wins" if result.winner else "No clear winner"
    return Finding(headline, result.conclusion[:1], media=Media.PAGE)


def _score(row: RankingRow) -> str:
    return with_margin(row.score, row.score_interval, ".1f", scale=100)


def _ranking(result: BattleResult) -> Table:
    def duels(row: RankingRow) -> tuple[object, ...]:
        if result.decision:
            return with_range(row.win_share, row.win_share_interval, ".0%"), row.questions
        parts = (figure(part, scale=100) for part in (row.peer, row.challenge, row.consistency))
        return *parts, with_margin(row.strength, row.strength_interval, "+.2f")

    rows = [
        (place if row.group else None, row.model, _score(row), *duels(row), row.group or "unranked")
        for place, row in enumerate(result.ranking, 1)
    ]
    strips = [
        Strip(
            *(row.model, _score(row), [row.score and 100 * row.score]),
            [(100 * low, 100 * high) for low, high in filter(None, [row.score_interval])],
            group=f"Bracket {row.group}" if row.group else "Unranked",
        )
        for row in result.ranking
    ]
    of_duels = [">Wins vs best other", ">Questions"] if result.decision else [">Peer", ">Chall.", ">Cons.", ">Strength"]
    headings = [">#", "Model", ">Score", *of_duels, ">Bracket"]
    legend = "Out of 100, with 95% intervals. Within a bracket, the duels tell no model from its neighbour."
    if result.decision:
        legend += " Wins are against the strongest of the others. The model that the decision names leads its bracket."
    return Table("Ranking", headings, rows, media=Media.SCREEN, legend=legend, charts=[Strips(strips)])


def _head_to_head(result: BattleResult) -> Template:
    shares = Counter[tuple[str, str, float]]()
    for duel in result.duels:
        if duel.winner:
            shares.update([(duel.a, duel.b, SHARE_OF_A[duel.winner]), (duel.b, duel.a, 1 - SHARE_OF_A[duel.winner])])
    scored = [row for row in result.ranking if row.score is not None]
    values = {"ranking": scored, "weights": WEIGHTS, "shares": shares, "clear": set(result.clear_wins)}
    return Template("evals/battle/ranking.html", values)


def _opinions(result: BattleResult) -> Table:
    rows = [
        (
            *(row.model, figure(row.self_grade), figure(row.score, scale=10), figure(row.mean_grade)),
            *(f"{row.justified_attacks} of {row.attacks}", row.answers.cut_off, row.answers.empty + row.answers.failed),
        )
        for row in result.ranking
    ]
    strips = [
        Strip(row.model, f"{cells[1]} → {cells[2]}", [row.score and 10 * row.score], square=row.self_grade)
        for row, cells in zip(result.ranking, rows, strict=True)
    ]
    headings = ["Model", ">Self-grade", ">Score / 10", ">Jury grade", ">Justified", ">Cut off", ">Missing"]
    legend = (
        "Out of 10: the grade that a model gave itself beforehand (□), its score (●), and its jurors' mean grade. "
        "Then its justified attacks, and its answers that were cut off, or empty or failed."
    )
    return Table("Self-image", headings, rows, media=Media.SCREEN, legend=legend, charts=[Strips(strips, [0, 10])])


def _jury(result: BattleResult) -> Table:
    rows = [
        (
            row.juror,
            f"{row.hits}/{row.controls} {'passed' if row.passed else 'failed'}" if row.controls else None,
            *(row.duels, row.rulings, figure(row.seat_bias, "+.2f")),
            *(figure(row.prefers_longer, ".0%"), figure(row.agreement, ".0%")),
        )
        for row in result.jury
        if row.duels or row.controls or row.rulings
    ]
    legend = (
        "In the audit, a juror must tell an intact answer from a spoiled one 12 times in 16. "
        "Seat bias runs from -1 to 1, towards the answer read first."
    )
    headings = ["Juror", ">Audit", ">Duels", ">Rulings", ">Seat bias", ">Longer wins", ">Agreement"]
    return Table("The jury", headings, rows, media=Media.SCREEN, legend=legend)


def _verdicts(duels: list[Duel]) -> Table:
    rows = [
        (
            *(duel.round, duel.a, duel.b, {"a": duel.a, "b": duel.b, "tie": "tie", None: "no verdict"}[duel.winner]),
            *(figure(duel.confidence, ".2f"), "forfeit" if duel.forfeit else duel.juror),
        )
        for duel in duels
    ]
    return Table("", [">Round", "A", "B", "Winner", ">Confidence", "Juror"], rows)
