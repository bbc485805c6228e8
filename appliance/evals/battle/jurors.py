"""How each juror behaved: its audit, its leanings, and whether the duels can be believed."""

from collections import defaultdict
from dataclasses import dataclass

from appliance.evals.battle.transcript import Duel, Transcript
from appliance.stats.summaries import mean

_MOST_DOUBTFUL = 0.1


@dataclass(frozen=True)
class Conduct:
    juror: str
    hits: int | None
    controls: int | None
    passed: bool | None  # None: not audited
    duels: int
    rulings: int
    grades: int
    seat_bias: float | None  # the mean margin for whichever answer it read first, from -1 to 1
    prefers_longer: float | None  # the share of its decided duels that the longer answer won
    agreement: float | None  # the share of its decided duels in which the other jurors' single grades agree


def conduct_of(transcript: Transcript, juror: str) -> Conduct:
    audit = next((audit for audit in transcript.audits if audit.juror == juror), None)
    duels = [duel for duel in transcript.duels if duel.juror == juror]
    lengths = {(answer.model, answer.question): float(len(answer.text or "")) for answer in transcript.answers}
    by_others = defaultdict(list)
    for grade in transcript.grades:
        if grade.juror != juror:
            by_others[grade.model, grade.question].append(grade.grade)
    return Conduct(
        juror=juror,
        hits=audit.hits if audit else None,
        controls=audit.controls if audit else None,
        passed=audit.passed if audit else None,
        duels=len(duels),
        rulings=sum(challenge.referee == juror for challenge in transcript.challenges),
        grades=sum(grade.juror == juror for grade in transcript.grades),
        seat_bias=mean(margin for duel in duels for margin in duel.margins),
        prefers_longer=_share_won_by_higher(duels, lengths),
        agreement=_share_won_by_higher(duels, {answer: sum(each) / len(each) for answer, each in by_others.items()}),
    )


def _share_won_by_higher(duels: list[Duel], values: dict[tuple[str, str], float]) -> float | None:
    compared = ((duel, values.get((duel.a, duel.question)), values.get((duel.b, duel.question))) for duel in duels)
    return mean(
        (duel.winner == "a") == (a > b)
        for duel, a, b in compared
        if duel.winner in ("a", "b") and a is not None and b is not None and a != b
    )


def doubt_about(transcript: Transcript) -> str | None:
    """Why the duels cannot name a winner, if they cannot."""
    failed = {audit.juror: audit for audit in transcript.audits if audit.passed is False}
    missing = sum(duel.winner is None for duel in transcript.duels)
    unsound = [duel.juror for duel in transcript.duels if duel.juror in failed]
    if missing + len(unsound) <= _MOST_DOUBTFUL * len(transcript.duels):
        return None
    jurors = ", ".join(f"{a.juror} with {a.hits} of {a.controls}" for a in failed.values() if a.juror in unsound)
    reasons = [f"{missing} got no verdict"] if missing else []
    if unsound:
        reasons.append(f"{len(unsound)} rest on a juror that failed the audit ({jurors})")
    remedy = "Add a stronger juror." if unsound else "Mend the juror, then: appliance resume --retry-failed"
    return f"No winner is named: of {len(transcript.duels)} duels, {' and '.join(reasons)}. {remedy}"
