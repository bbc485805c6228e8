"""`appliance rank`: the battle's statistics for duels from anywhere."""

from typing import Any

from rich.console import Group

from appliance.core.settings import Method
from appliance.core.wording import counted
from appliance.evals.battle.duel_file import DuelFile
from appliance.evals.battle.gaps import WHY_2_0, gap_sentences, winner_of
from appliance.render.tables import plain, strength_text, table
from appliance.stats.duels import Duels
from appliance.stats.ranking import pairs_in, standing_of, strengths_in


def rank_duels(file: DuelFile, method: Method) -> dict[str, Any]:
    standing = standing_of(Duels(len(file.names), file.a, file.b, file.share, file.question), method)
    order = sorted(range(len(file.names)), key=lambda i: (-round(float(standing.strengths[i]), 9), file.names[i]))
    strengths, pairs = strengths_in(standing, file.names, order), pairs_in(standing, file.names, order)
    independent = file.question is None or method == "1.0"
    notes = (
        [WHY_2_0]
        if method == "1.0"
        else ["There is no question column, so the duels count as independent."] * independent
    )
    return {
        "kind": "rank",
        "method": method,
        "duels": len(file.a),
        "clustered": not independent,
        "winner": winner_of(strengths, pairs),
        "conclusion": [*gap_sentences(strengths, pairs, method, "duels each" if independent else "questions"), *notes],
        "ranking": [vars(row) for row in strengths],
        "pairs": [vars(pair) for pair in pairs],
    }


def rank_summary(result: dict[str, Any]) -> Group:
    rows = ((place, row["model"], strength_text(row), row["group"]) for place, row in enumerate(result["ranking"], 1))
    return Group(
        plain(
            f"Method {result['method']}: {counted(len(result['ranking']), 'model')}, {counted(result['duels'], 'duel')}"
        ),
        "",
        table([">#", "Model", ">Strength", ">Bracket"], rows),
        "",
        *map(plain, result["conclusion"]),
    )
