"""A battle's result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from appliance.core.wording import counted
from appliance.evals.battle.audit import Conduct, conduct_of, doubt_about
from appliance.evals.battle.decision import Decision, decision_of
from appliance.evals.battle.gaps import bracket_sentences, clear_gaps, gap_sentences, unranked_sentences, winner_of
from appliance.evals.battle.looks import Look, look_at
from appliance.evals.battle.recommendation import Recommendation, recommend
from appliance.evals.battle.score import Ranking, Score, rank
from appliance.evals.battle.settings import Battle
from appliance.evals.battle.transcript import Answer, Challenge, Duel, Question, SingleGrade, Transcript
from appliance.evals.common.result import Result, Run, common_result
from appliance.evals.judging.answers import SAME_FAMILY, AnswerCounts, about_answers, about_thin_evidence, count_answers
from appliance.stats.duels import FEWEST_QUESTIONS
from appliance.stats.ranking import Pair, Strength
from appliance.stats.summaries import mean

_LIMITS = (
    "A score is relative to this field and is no share of right answers; an error that all share stays unseen.",
    "The result holds for this topic and this run. Style can give an author away. Consistency only counts words.",
    "Brackets come from the duels alone, so models far apart in score can share one. Another run may order them anew.",
    "Runs of different method versions compare poorly.",
)


@dataclass(frozen=True)
class RankingRow(Score, Strength):
    self_grade: float | None
    self_image_gap: float | None
    mean_grade: float | None
    attacks: int
    justified_attacks: int
    answers: AnswerCounts
    questions: int  # that it was asked; fewer for one that dropped out
    win_share: float | None  # of its duels against the strongest of the others; only under method 3.0
    win_share_interval: tuple[float, float] | None


@dataclass(frozen=True, kw_only=True, repr=False)
class BattleResult(Result):
    decision: Decision | None  # None under methods 1.0 and 2.0
    topic: str
    language: str | None
    same_family_jury: bool
    ranking: list[RankingRow]
    winner: str | None
    jury_doubt: str | None
    conclusion: list[str]
    pairs: list[Pair]
    jury: list[Conduct]
    rounds: int
    limits: list[str]
    questions: list[Question]
    answers: list[Answer]
    repeats: list[Answer]
    duels: list[Duel]
    challenges: list[Challenge]
    grades: list[SingleGrade]
    recommendation: Recommendation | None = None

    @property
    def clear_wins(self) -> list[tuple[str, str]]:
        """Winner and loser of each pair that the duels separate, unless the jury is in doubt."""
        pairs = (pair for pair in self.pairs if pair.separated and not self.jury_doubt)
        return [(pair.a, pair.b) if pair.difference > 0 else (pair.b, pair.a) for pair in pairs]


def battle_result(run: Run[Battle], transcript: Transcript) -> BattleResult:
    battle = run.settings
    look, doubt = look_at(battle, transcript), doubt_about(transcript) if battle.version.audits_jury else None
    decision = decision_of(run, transcript, look, doubt) if battle.version.staged else None
    ranking = rank(transcript, battle, look, decision.model or decision.leader if decision else None)
    if decision:
        winner = decision.model if decision.status == "winner" else None
    else:
        winner = None if doubt else winner_of(ranking.strengths, ranking.pairs)
    result = BattleResult(
        **vars(common_result(run, _warnings(battle, transcript, ranking))),
        decision=decision,
        topic=battle.topic,
        language=battle.language,
        same_family_jury=battle.same_family_jury,
        ranking=[_ranking_row(row, ranking.scores[row.model], transcript, look) for row in ranking.strengths],
        winner=winner,
        jury_doubt=doubt,
        conclusion=list(
            _staged_conclusion(decision, ranking, doubt)
            if decision
            else _conclusion(battle, ranking, doubt, len(transcript.questions))
        ),
        pairs=ranking.pairs,
        jury=[conduct_of(transcript, model.name) for model in battle.models if model.judges],
        rounds=max((duel.round for duel in transcript.duels), default=0),
        limits=[*_LIMITS, *battle.version.caveats],
        questions=transcript.questions,
        answers=transcript.answers,
        repeats=transcript.repeats,
        duels=transcript.duels,
        challenges=transcript.challenges,
        grades=transcript.grades,
    )
    return replace(result, recommendation=recommend(run, result))


def _staged_conclusion(decision: Decision, ranking: Ranking, doubt: str | None) -> Iterator[str]:
    yield from filter(None, (decision.summary, decision.next_step))
    if decision.stages:
        yield from (*unranked_sentences(ranking.strengths), *bracket_sentences(ranking.strengths))
    if not doubt:
        yield from clear_gaps(
            [pair for pair in ranking.pairs if pair.separated], decision.model if decision.status == "winner" else None
        )


def _conclusion(battle: Battle, ranking: Ranking, doubt: str | None, questions: int) -> Iterator[str]:
    if doubt:
        yield from (doubt, *unranked_sentences(ranking.strengths), *bracket_sentences(ranking.strengths))
        return
    yield from gap_sentences(ranking.strengths, ranking.pairs, battle.version, "questions")
    if battle.version.clustered and questions < FEWEST_QUESTIONS:
        yield f"With fewer than {FEWEST_QUESTIONS} questions, no gap is called secure."


def _ranking_row(strength: Strength, score: Score, transcript: Transcript, look: Look | None) -> RankingRow:
    model, self_grade = strength.model, transcript.self_grades[strength.model]
    attacks = [each for each in transcript.challenges if each.attacker == model and each.justified is not None]
    win_share, interval = look.win_share(model) if look and model in look.names else (None, None)
    return RankingRow(
        **vars(strength) | vars(score),
        self_grade=self_grade,
        self_image_gap=None if self_grade is None or score.score is None else self_grade - 10 * score.score,
        mean_grade=mean(grade.grade for grade in transcript.grades if grade.model == model),
        attacks=len(attacks),
        justified_attacks=sum(bool(challenge.justified) for challenge in attacks),
        answers=(answers := _answer_counts(transcript, model)),
        questions=answers.asked,
        win_share=win_share,
        win_share_interval=interval,
    )


def _answer_counts(transcript: Transcript, model: str) -> AnswerCounts:
    return count_answers([each for each in transcript.answers if each.model == model])


def _warnings(battle: Battle, transcript: Transcript, ranking: Ranking) -> Iterator[str]:
    if battle.same_family_jury:
        yield SAME_FAMILY
    if isinstance(battle.questions, int) and (had := len(transcript.questions)) < battle.first_questions:
        yield f"Too few usable proposals: the battle had {had} of {battle.first_questions} questions."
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
    counts = {model.name: _answer_counts(transcript, model.name) for model in battle.contestants}
    yield from about_answers(counts, if_empty="They forfeited their duels.", if_failed="Their duels were not held.")
