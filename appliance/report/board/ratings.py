"""Arena reputation: TrueSkill over every judged round, in the order in which the runs began."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from appliance.report.board.digest import Digest, Game, Player
from appliance.stats.trueskill import Rating, rate

Key = tuple[str, str, str]  # pool, model, settings


def arena_rows(digests: Iterable[Digest]) -> list[dict[str, Any]]:
    ratings: dict[Key, Rating] = defaultdict(Rating)
    played: dict[Key, list[tuple[Game, Player]]] = defaultdict(list)
    last_at: dict[Key, float] = {}
    for digest in digests:
        for game in digest.games:
            # One file under two names is one player, and its better place counts.
            players = {(game.pool, each.model, each.settings): each for each in reversed(game.players)}
            if len(players) > 1:
                after = rate([ratings[key] for key in players], [not each.won for each in players.values()])
                for (key, player), rating in zip(players.items(), after, strict=True):
                    ratings[key], last_at[key] = rating, digest.started_at
                    played[key].append((game, player))
    rows = [_row(key, rating, played[key]) | {"last_at": last_at[key]} for key, rating in ratings.items()]
    return sorted(rows, key=lambda row: (-row["mu"], row["model"]))


def _row(key: Key, rating: Rating, games: list[tuple[Game, Player]]) -> dict[str, Any]:
    own = [player for _, player in games]
    wins, draws = sum(player.won for player in own), sum(not game.players[0].won for game, _ in games)
    live = [player.live for player in own if player.live is not None]
    costs = [player.cost_usd for player in own if player.cost_usd is not None]
    return {
        **{"model": key[1], "settings": key[2], "pool": key[0]},
        **{"mu": rating.mu, "sigma": rating.sigma, "conservative": rating.mu - 3 * rating.sigma},
        **{"games": len(own), "wins": wins, "draws": draws, "losses": len(own) - wins - draws},
        "small_panel_games": sum(game.small_panel for game, _ in games),
        "panel_score": fmean(player.panel for player in own),
        "live_score": fmean(live) if live else None,
        "upvotes": sum(player.upvotes for player in own),
        "votes": sum(player.votes for player in own),
        "decisive_turns": sum(player.decisive_turns for player in own),
        "cost_per_round_usd": fmean(costs) if costs else None,
    }
