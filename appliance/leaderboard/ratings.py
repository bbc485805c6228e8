"""TrueSkill ratings over every judged arena round, in the order in which the runs began.

A rating takes each game for new evidence. So two players count against each other only once for a scenario and a
seed, and only once for the same replies, which is what another seed brings at temperature 0.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from appliance.evals.common.digest import Digest, Game, Player
from appliance.leaderboard.pooling import Row, Time
from appliance.stats.summaries import mean
from appliance.stats.trueskill import Rating, rate

Key = tuple[str, str, str]  # pool, model, settings


@dataclass(frozen=True)
class ArenaRow(Row):
    settings: str
    pool: str
    mu: float
    sigma: float
    conservative: float
    games: int
    wins: int
    draws: int
    losses: int
    small_panel_games: int
    panel_score: float
    live_score: float | None
    upvotes: int
    votes: int
    decisive_turns: int
    cost_per_round_usd: float | None
    last_at: Time


def arena_rows(digests: Iterable[Digest], names: Mapping[str, str]) -> list[ArenaRow]:
    ratings: dict[Key, Rating] = defaultdict(Rating)
    played: dict[Key, list[tuple[Game, Player]]] = defaultdict(list)
    last_at: dict[Key, float] = {}
    # Who has met whom. Each player is paired with the hash of the game's setting, and again with that of its replies.
    met: dict[tuple[Key, str], set[tuple[Key, str]]] = defaultdict(set)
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
        # A player's field is itself and its new rivals. Unless some have met before, all have the same one.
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
    rows = [_row(names[key[1]], key, rating, played[key], last_at[key]) for key, rating in ratings.items()]
    return sorted(rows, key=lambda row: (-row.mu, row.model))


def _latest_games(digests: Iterable[Digest]) -> list[tuple[Game, float]]:
    """A round played again, even with more players, replaces the earlier one, since an endpoint may have changed."""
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


def _row(name: str, key: Key, rating: Rating, games: list[tuple[Game, Player]], last_at: float) -> ArenaRow:
    pool, model, settings = key
    own = [player for _, player in games]
    wins, draws = sum(player.won for player in own), sum(not game.players[0].won for game, _ in games)
    return ArenaRow(
        name,
        model,
        settings,
        pool,
        *rating,
        conservative=rating.mu - 3 * rating.sigma,
        games=len(own),
        wins=wins,
        draws=draws,
        losses=len(own) - wins - draws,
        small_panel_games=sum(game.small_panel for game, _ in games),
        panel_score=fmean(player.panel for player in own),
        live_score=mean(player.live for player in own),
        upvotes=sum(player.upvotes for player in own),
        votes=sum(player.votes for player in own),
        decisive_turns=sum(player.decisive_turns for player in own),
        cost_per_round_usd=mean(player.cost_usd for player in own),
        last_at=last_at,
    )
