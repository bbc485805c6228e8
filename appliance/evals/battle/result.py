"""A battle's result.json."""

from appliance.core.settings import Battle
from appliance.evals.battle.caveats import answer_counts, limits_of, warnings_of
from appliance.evals.battle.gaps import bracket_sentences, gap_sentences, unranked_sentences, winner_of
from appliance.evals.battle.jurors import conduct_of, doubt_about
from appliance.evals.battle.recommendation import recommend
from appliance.evals.battle.score import Ranking, Score, rank
from appliance.evals.battle.transcript import Transcript
from appliance.evals.common.measurements import Measurements, Row
from appliance.evals.common.result import Result, RunMetadata, common_result, extended
from appliance.scheduler.record import Record
from appliance.stats.duels import FEWEST_QUESTIONS
from appliance.stats.ranking import Strength
from appliance.stats.summaries import mean


def battle_result(record: Record, begun: RunMetadata[Battle], transcript: Transcript) -> Result:
    battle, measured = begun.settings, Measurements(record)
    common = common_result(record, begun, "battle", battle.method, measured)
    ranking = rank(transcript, battle)
    doubt = doubt_about(transcript) if battle.method == "2.0" else None
    own = {
        "topic": battle.topic,
        "language": battle.language,
        "same_family_jury": battle.same_family_jury,
        "warnings": [*warnings_of(battle, transcript, ranking)],
        "ranking": [_ranking_row(row, ranking.scores[row.model], transcript) for row in ranking.strengths],
        "winner": None if doubt else winner_of(ranking.strengths, ranking.pairs),
        "jury_doubt": doubt,
        "conclusion": [doubt, *unranked_sentences(ranking.strengths), *bracket_sentences(ranking.strengths)]
        if doubt
        else _conclusion(battle, ranking, len(transcript.questions)),
        "pairs": [vars(pair) for pair in ranking.pairs],
        "jury": [vars(conduct_of(transcript, model.name)) for model in battle.models if model.judges],
        "rounds": max((duel.round for duel in transcript.duels), default=0),
        "limits": limits_of(battle),
        **{
            part: [vars(item) for item in getattr(transcript, part)]
            for part in ("questions", "answers", "repeats", "duels", "challenges", "grades")
        },
    }
    result = extended(common, own)
    usage = {model.name: measured.usage_of(model) for model in battle.models}
    return {**result, "recommendation": recommend(battle, result, usage)}


def _conclusion(battle: Battle, ranking: Ranking, questions: int) -> list[str]:
    too_few = battle.method == "2.0" and questions < FEWEST_QUESTIONS
    caution = [f"With fewer than {FEWEST_QUESTIONS} questions, no gap is called secure."] * too_few
    return [*gap_sentences(ranking.strengths, ranking.pairs, battle.method, "questions"), *caution]


def _ranking_row(strength: Strength, score: Score, transcript: Transcript) -> Row:
    model = strength.model
    attacks = [c for c in transcript.challenges if c.attacker == model and c.justified is not None]
    self_grade = transcript.self_grades[model]
    return {
        "model": model,
        **vars(score),
        **vars(strength),
        "self_grade": self_grade,
        "self_image_gap": None if self_grade is None or score.score is None else self_grade - 10 * score.score,
        "mean_grade": mean(grade.grade for grade in transcript.grades if grade.model == model),
        "attacks": len(attacks),
        "justified_attacks": sum(bool(challenge.justified) for challenge in attacks),
        "answers": answer_counts(transcript, model),
    }
