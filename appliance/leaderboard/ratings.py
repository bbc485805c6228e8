"""Arena reputation: TrueSkill over every judged round, in the order in which the runs began.

A rating takes each game for new evidence. So two players count against each other only once for a scenario and a
seed, and only once for the same replies, which is what another seed brings at temperature 0.
"""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from appliance.evals.common.digest import Digest, Game, Player
from appliance.stats.trueskill import Rating, rate

Key = tuple[str, str, str]  # pool, model, settings


def arena_rows(digests: Iterable[Digest]) -> list[dict[str, Any]]:
    ratings: dict[Key, Rating] = defaultdict(Rating)
    played: dict[Key, list[tuple[Game, Player]]] = defaultdict(list)
    last_at: dict[Key, float] = {}
    met: dict[tuple[Key, str], set[tuple[Key, str]]] = defaultdict(set)  # a player in a setting, or with what it said
    for game, at in _latest_games(digests):
        players = _players(game)
        fields = {
            key: tuple(
                rival
                for rival, other in players.items()
                if rival == key
                or not ((rival, game.setting) in met[key, game.setting] or (rival, other.said) in met[key, own.said])
            )
            for key, own in players.items()
        }
        # Unless some have met before, all have the same field.
        after = {
            field: rate([ratings[key] for key in field], [not players[key].won for key in field])
            for field in set(fields.values())
            if len(field) > 1
        }
        for key, field in fields.items():
            met[key, game.setting].update((rival, game.setting) for rival in players)
            met[key, players[key].said].update((rival, other.said) for rival, other in players.items())
            last_at[key] = max(at, last_at.get(key, at))
            if field in after:
                ratings[key] = after[field][field.index(key)]
                played[key].append((game, players[key]))
    rows = [_row(key, rating, played[key]) | {"last_at": last_at[key]} for key, rating in ratings.items()]
    return sorted(rows, key=lambda row: (-row["mu"], row["model"]))


def _latest_games(digests: Iterable[Digest]) -> list[tuple[Game, float]]:
    """A round that is played again, also with more players, replaces the earlier one. An endpoint may have changed."""
    games: dict[tuple[str, frozenset[Key]], tuple[Game, float]] = {}
    fields: dict[str, set[frozenset[Key]]] = defaultdict(set)
    for digest in digests:
        for game in digest.games:
            games[game.setting, field := frozenset(_players(game))] = game, digest.started_at
            fields[game.setting].add(field)
    return [each for (setting, field), each in games.items() if not any(field < other for other in fields[setting])]


def _players(game: Game) -> dict[Key, Player]:
    """One file under two names is one player, and its better place counts."""
    return {(game.pool, each.model, each.settings): each for each in reversed(game.players)}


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
