"""What the duels show at the end of a stage of method 3.0: who is as good as the best, and who must play on."""

import math
from collections import Counter, defaultdict

import numpy as np
from scipy.special import ndtr, ndtri

from appliance.evals.battle.settings import Battle
from appliance.evals.battle.transcript import Transcript
from appliance.stats.bradley_terry import Matrix
from appliance.stats.clustered import clustered_standing
from appliance.stats.intervals import LEVEL
from appliance.stats.sequential import boundaries, share_spent, win_shares
from appliance.stats.summaries import mean, thinly_measured

# Between two contenders, and shared among more. The rest of the 5% is for the normal approximation.
_MOST_ERROR, _SHARED_ERROR = 0.035, 0.045
_FAR_BEHIND = 1.645  # standard errors beyond the margin
_LONGEST_STAGE = 60  # questions. A longer one would save few loads, and run far past the decision
_LUCK = 0.6  # the standard errors by which one of several equals usually leads
# Of the duels between different answers: all ties, and those that the juror called a tie in both orders.
# GPT-4 has up to 26% and 13% in the replay.
_USUAL_TIES, _USUAL_ABSTENTIONS = 0.3, 0.15


class Look:
    def __init__(self, battle: Battle, transcript: Transcript) -> None:
        """It needs a stage, and a judged duel."""
        self._battle, self._transcript, stages = battle, transcript, transcript.stages
        judged = defaultdict(set)
        for duel in (duel for duel in transcript.duels if duel.winner):
            judged[duel.a].add(duel.question)
            judged[duel.b].add(duel.question)
        self.names = sorted(judged)
        asked = Counter(answer.model for answer in transcript.answers)
        # Failing on many questions must lift nobody, since they may have been the hard ones.
        self.thin = thinly_measured({name: round(1000 * len(judged[name]) / asked[name]) for name in self.names})

        # A pair is judged by the boundary of the last stage that both played: it has had no new data since.
        last = [max(n for n, stage in enumerate(stages) if name in stage.contestants) for name in self.names]
        last_of_pair = np.minimum.outer(last, last)

        def critical(error: float) -> Matrix:
            looks = tuple((stage.questions, stage.spent * error * battle.error_share) for stage in stages)
            return np.asarray(np.array(boundaries(looks))[last_of_pair])

        duels = transcript.duel_arrays(self.names)
        self.standing = clustered_standing(duels, 2 * ndtr(-critical(LEVEL / 2)))
        self._shares = win_shares(duels)
        self.margin = battle.margin * _decisiveness(transcript)
        # Any contender may be wrongly named beside the true best, so they share the error rate.
        self._error = min(_MOST_ERROR, _SHARED_ERROR / max(self._contenders() - 1, 1))
        self._lower = self._shares.lower(critical(self._error))
        np.fill_diagonal(self._lower, 1)
        self._within_margin = self._lower.min(axis=1) > 0.5 - self.margin
        self._leader = max(
            range(len(self.names)), key=lambda n: (self.names[n] not in self.thin, self.standing.strengths[n])
        )

    def _contenders(self) -> int:
        """Counts all but those who clearly lose to another by more than the margin, and so will not be named."""
        hopeful = 1 - self._shares.lower(np.array([_FAR_BEHIND])).max(axis=0)
        return int((hopeful >= 0.5 - self.margin).sum())

    @property
    def leader(self) -> str:
        return self.names[self._leader]

    @property
    def thin_leader(self) -> str | None:
        """The strongest, if it cannot be named because it has duels on too few of its questions."""
        strongest = self.names[int(self.standing.strengths.argmax())]
        return strongest if strongest in self.thin else None

    @property
    def is_blocked(self) -> bool:
        """Whether only such a contestant is as good as the best, so that more questions would name nobody."""
        return bool(self.thin_leader) and not self.as_good and bool(self._within_margin.any())

    @property
    def as_good(self) -> list[str]:
        """Those that are shown to lose to no other by more than the margin."""
        shown = zip(self.names, self._within_margin, strict=True)
        return [name for name, holds in shown if holds and name not in self.thin]

    @property
    def is_winner(self) -> bool:
        ahead = self.standing.separated[self._leader] & (self.standing.differences[self._leader] > 0)
        return self.leader in self.as_good and int(ahead.sum()) == len(self.names) - 1

    @property
    def named(self) -> str:
        """The answer of a decided battle: the winner, or else the smallest file of those that are as good."""
        shown = [model for model in self._battle.contestants if model.name in self.as_good]
        smallest = min(shown, key=lambda model: (not model.is_local, model.size_bytes, -self.win_share(model.name)[0]))
        return self.leader if self.is_winner else smallest.name

    @property
    def rivals(self) -> list[str]:
        """Those that may still beat the leader by more than the margin. The others sit out, while that holds."""
        return [name for n, name in enumerate(self.names) if self._lower[self._leader, n] <= 0.5 - self.margin]

    @property
    def jury_can_tell(self) -> bool:
        """Equal results prove nothing if the jurors were never tested, or call nearly every duel a tie."""
        untested = {audit.juror for audit in self._transcript.audits if audit.passed is None}
        return self.margin >= self._battle.margin / 10 and not any(
            duel.juror in untested and duel.margins for duel in self._transcript.duels
        )

    def win_share(self, name: str) -> tuple[float, tuple[float, float]]:
        """Against the strongest of the others, with its interval."""
        own = self.names.index(name)
        others = np.arange(len(self.names)) != own
        bounds = float(self._lower[own, others].min()), float((1 - self._lower[others, own]).min())
        return float(self._shares.estimate[own, others].min()), bounds

    @property
    def questions_needed(self) -> int:
        """About how many questions in all would decide it, if each lead is one standard error smaller than measured."""
        stage, leader, shares = self._transcript.stages[-1], self._leader, self._shares
        rivals = [self.names.index(name) for name in self.rivals]
        questions, spread = shares.questions[leader, rivals].clip(1), shares.spread[leader, rivals]
        spread = np.sqrt((questions * spread**2 + 1) / (questions + 4))  # a few tied questions have no spread
        room = (shares.estimate[leader, rivals] - spread / np.sqrt(questions) - 0.5).clip(0) + self.margin
        # The deciding look gets about a quarter of the error rate that a run has.
        left = 1 - stage.spent if self._transcript.ended else 1
        z = -ndtri(self._error * self._battle.error_share * left / 4) - _LUCK
        return max(math.ceil(((z * spread / room) ** 2).max(initial=0)), next_size(stage.questions))


def next_size(questions: int) -> int:
    return min(math.ceil(1.5 * questions), questions + _LONGEST_STAGE)


def spent_after(questions: int, margin: float, *, is_last: bool) -> float:
    """A run's last look also takes half of what is left. The other half stays for `--from`."""
    spent = share_spent(questions, margin)
    return (spent + 1) / 2 if is_last else spent


def _decisiveness(transcript: Transcript) -> float:
    """A juror who calls more ties than usual shrinks every gap, and the margin shrinks with it."""
    read = [duel for duel in transcript.duels if duel.margins]
    ties = mean(duel.winner == "tie" for duel in read) or 0
    abstentions = mean(not any(duel.margins) for duel in read) or 0
    return min(1.0, (1 - ties) / (1 - _USUAL_TIES), (1 - abstentions) / (1 - _USUAL_ABSTENTIONS))


def look_at(battle: Battle, transcript: Transcript) -> Look | None:
    return Look(battle, transcript) if transcript.stages and any(duel.winner for duel in transcript.duels) else None
