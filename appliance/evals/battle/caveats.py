"""What a reader must know before believing a battle's ranking."""

from collections.abc import Iterable, Iterator

from appliance.core.settings import Battle
from appliance.core.wording import counted
from appliance.evals.battle.gaps import WHY_2_0
from appliance.evals.battle.score import Ranking
from appliance.evals.battle.transcript import Transcript
from appliance.evals.judging.answers import SAME_FAMILY, about_answers, count_answers

LIMITS = (
    "A score is relative to this field and is no share of right answers; an error that all share stays unseen.",
    "The result holds for this topic and this run. Style can give an author away. Consistency only counts words.",
    "A gap in score is no measure of a bracket, and a clear gap does not promise the same order again.",
    "Runs of different method versions compare poorly.",
)


def limits_of(battle: Battle) -> list[str]:
    return [*LIMITS, WHY_2_0] if battle.method == "1.0" else list(LIMITS)


def about_thin_evidence(names: Iterable[str], cases: str) -> Iterator[str]:
    if listed := ", ".join(sorted(names)):
        yield f"Placed after the others, with fewer than half as many {cases}: {listed}."


def answer_counts(transcript: Transcript, model: str) -> dict[str, int]:
    return count_answers([(each.text, each.cut_off) for each in transcript.answers if each.model == model])


def warnings_of(battle: Battle, transcript: Transcript, ranking: Ranking) -> Iterator[str]:
    if battle.same_family_jury:
        yield SAME_FAMILY
    if isinstance(battle.questions, int) and len(transcript.questions) < battle.questions:
        yield f"Too few usable proposals: the battle had {len(transcript.questions)} of {battle.questions} questions."
    if missing := sum(duel.winner is None for duel in transcript.duels):
        yield f"{missing} of {counted(len(transcript.duels), 'duel')} got no verdict from any juror, and do not count."
    if missing := sum(challenge.points is None for challenge in transcript.challenges):
        yield f"{missing} of {counted(len(transcript.challenges), 'challenge')} got no ruling, and do not count."
    yield from about_thin_evidence(ranking.thin, "questions with a judged duel")
    if uneven := " and ".join(ranking.uneven_parts):
        yield f"Not every contestant has a value for {uneven}, so the order follows the rest of the score."
    for audit in transcript.audits:
        if audit.passed is False:
            yield f"{audit.juror} failed the jury audit, with {audit.hits} of {audit.controls} control duels right."
    counts = {model.name: answer_counts(transcript, model.name) for model in battle.contestants}
    yield from about_answers(counts, if_empty="They forfeited their duels.", if_failed="Their duels were not held.")
