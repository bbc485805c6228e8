"""`appliance rank`: the battle's statistics for duels from anywhere."""

from dataclasses import dataclass

from appliance.core.wording import counted
from appliance.evals.battle.duel_file import DuelFile
from appliance.evals.battle.gaps import gap_sentences, winner_of
from appliance.evals.battle.versions import VERSIONS, Method
from appliance.render.blocks import Table, Text, View
from appliance.render.figures import with_margin
from appliance.stats.duels import Duels
from appliance.stats.ranking import Pair, Strength, pairs_in, standing_of, strengths_in


@dataclass(frozen=True)
class DuelRanking:
    kind: str
    method: Method
    duels: int
    clustered: bool
    winner: str | None
    conclusion: list[str]
    ranking: list[Strength]
    pairs: list[Pair]


def rank_duels(file: DuelFile, method: Method) -> DuelRanking:
    version = VERSIONS[method]
    standing = standing_of(
        Duels(len(file.names), file.a, file.b, file.share, file.question), clustered=version.clustered
    )
    order = sorted(range(len(file.names)), key=lambda i: (-round(float(standing.strengths[i]), 9), file.names[i]))
    strengths, pairs = strengths_in(standing, file.names, order), pairs_in(standing, file.names, order)
    clustered = version.clustered and file.question is not None
    conclusion = [
        *gap_sentences(strengths, pairs, version, "questions" if clustered else "duels each"),
        *version.caveats,
    ]
    if version.clustered and not clustered:
        conclusion.append("There is no question column, so the duels count as independent.")
    return DuelRanking(
        "rank", method, len(file.a), clustered, winner_of(strengths, pairs), conclusion, strengths, pairs
    )


def rank_view(result: DuelRanking) -> View:
    rows = [
        (place, row.model, with_margin(row.strength, row.strength_interval, "+.2f"), row.group)
        for place, row in enumerate(result.ranking, 1)
    ]
    title = f"Method {result.method}: {counted(len(rows), 'model')}, {counted(result.duels, 'duel')}"
    return View(title, [Table("", [">#", "Model", ">Strength", ">Bracket"], rows), *map(Text, result.conclusion)])
