"""The battle from its first question to its decision. Whatever can run side by side does, to save loads."""

from dataclasses import replace
from typing import TypeVar

from appliance.core.asking import Asking, Checkpoint, Later, Upcoming, begin, for_each, is_rehearsal, tell, together
from appliance.core.models import Model
from appliance.evals.battle.answers import as_shown, collect_answers, collect_repeats, reference_passages
from appliance.evals.battle.audit import audit_jury, doubt_about
from appliance.evals.battle.challenges import make_attacks, settle_challenges
from appliance.evals.battle.duels import hold_duels
from appliance.evals.battle.grades import collect_self_grades, collect_single_grades
from appliance.evals.battle.looks import look_at, next_size, spent_after
from appliance.evals.battle.pairing import ring
from appliance.evals.battle.questions import choose_questions
from appliance.evals.battle.rules import Rules
from appliance.evals.battle.settings import Battle
from appliance.evals.battle.transcript import Answer, Audit, Ending, Question, Stage, Transcript
from appliance.evals.fidelity.method import compare_files, store_reference
from appliance.evals.speed.method import time_round

T = TypeVar("T")

_TIMED_ROUNDS = 3


async def play_battle(battle: Battle) -> Transcript:
    rules = Rules(battle)
    self_grades = await begin(collect_self_grades(rules))
    questions = await choose_questions(rules, battle.first_questions, [], rules.contestants)
    if not battle.version.staged:
        return await _five_phases(rules, questions, self_grades)
    playing = rules.contestants
    transcript, coming = await together(
        _five_phases(rules, questions, self_grades), _next_questions(rules, questions, playing)
    )
    rules = await _after_audit(battle, transcript.audits)
    while True:
        transcript, playing = await _after_stage(battle, transcript, playing, is_last=not coming)
        if transcript.ended:
            return transcript
        await tell(Checkpoint(transcript))
        transcript, coming = await _later_stage(rules, transcript, coming, playing)


async def _next_questions(rules: Rules, asked: list[Question], authors: list[Model]) -> list[Question]:
    """They are proposed while the stage before is answered, and voted on with its duels, so they need no load."""
    wanted = min(next_size(len(asked)), rules.battle.most_questions) - len(asked) if rules.battle.max_questions else 0
    questions = await choose_questions(rules, wanted, asked, authors) if wanted > 0 else []
    # Contestants that have run dry would otherwise be loaded again and again, for a question or two.
    return questions if 4 * len(questions) >= wanted else []


async def _after_stage(
    battle: Battle, transcript: Transcript, played: list[Model], *, is_last: bool
) -> tuple[Transcript, list[Model]]:
    """Looks at the duels. Returns the transcript with this stage, and who plays in the next."""
    asked = len(transcript.questions)
    stage = Stage(asked, tuple(model.name for model in played), spent_after(asked, battle.margin, is_last=is_last))
    out: Ending = "max_questions" if asked >= (battle.max_questions or battle.first_questions) else "out_of_questions"
    transcript = replace(transcript, stages=(*transcript.stages, stage), ended=out if is_last else None)
    if await is_rehearsal():  # it shows the most that a battle can cost
        return transcript, played
    if not (look := look_at(battle, transcript)) or doubt_about(transcript):
        return replace(transcript, ended="jury"), []
    if look.is_winner or (look.as_good and look.jury_can_tell):
        return replace(transcript, ended="decided"), []
    if not look.jury_can_tell or look.is_blocked:
        return replace(transcript, ended="failures" if look.jury_can_tell else "jury"), []
    return transcript, [model for model in battle.contestants if model.name in (look.leader, *look.rivals)]


async def _later_stage(
    rules: Rules, before: Transcript, questions: list[Question], playing: list[Model]
) -> tuple[Transcript, list[Question]]:
    """Only answers and duels grow. Also returns the questions of the stage after it."""

    async def answered_and_judged() -> Transcript:
        answers, shown = await _answers(rules, questions, playing, rehearsed=256)
        duels = await hold_duels(rules, questions, shown, len(before.questions))
        return replace(before, questions=asked, answers=before.answers + answers, duels=before.duels + duels)

    asked, readings = before.questions + questions, 2 * len(ring([model.name for model in playing]))
    await tell(Upcoming({"answer": len(questions) * len(playing), "duel": len(questions) * readings}))
    return await together(answered_and_judged(), _next_questions(rules, asked, playing))


async def _five_phases(
    rules: Rules, questions: list[Question], self_grades: Later[dict[str, float | None]]
) -> Transcript:
    # Begun first, so that answers are asked before their repeats.
    answering = await begin(_answers(rules, questions, rules.contestants, rehearsed=1024))
    (answers, shown), repeats = await _timed(rules, 0, together(answering.result(), collect_repeats(rules, questions)))
    # Fidelity needs no load of its own: the reference is loaded for its attacks, and the others for their defences.
    preparing = together(
        audit_jury(rules, questions, shown),
        make_attacks(rules, questions, shown),
        _store_reference(rules, questions, answers),
    )
    audits, attacks, distributions = await _timed(rules, 1, preparing)
    rules = await _after_audit(rules.battle, audits)
    before_duels = Transcript(await self_grades.result(), questions, answers, repeats, [], [], [], audits)
    challenging = await begin(settle_challenges(rules, attacks))
    measuring = await begin(_timed(rules, 2, compare_files(rules.battle, distributions)))
    if rules.version.staged:  # speed and divergence are cheap, and a run that is stopped in its duels reports them
        await measuring.result()
        await tell(Checkpoint(before_duels))
    duels, grades = await together(hold_duels(rules, questions, shown), collect_single_grades(rules, questions, shown))
    challenges, _ = await together(challenging.result(), measuring.result())
    return replace(before_duels, duels=duels, challenges=challenges, grades=grades)


async def _after_audit(battle: Battle, audits: list[Audit]) -> Rules:
    # A rehearsal's verdicts are random. One juror would pass the audit by chance, and be given all the work.
    return Rules(battle, () if await is_rehearsal() else {audit.juror for audit in audits if audit.passed is False})


async def _timed(rules: Rules, number: int, work: Asking[T]) -> T:
    """Every contestant is loaded three times anyway, so a third of its timed calls are made in each load."""
    result, _ = await together(work, time_round(rules.battle, number, _TIMED_ROUNDS))
    return result


async def _answers(
    rules: Rules, questions: list[Question], models: list[Model], *, rehearsed: int
) -> tuple[list[Answer], list[Answer]]:
    """The answers as they were given, and as jurors see them."""

    async def answers_to(question: Question) -> tuple[list[Answer], list[Answer]]:
        return (given := await collect_answers(rules, question, models)), as_shown(rules, given)

    answers, shown = [], []
    by_question = await for_each(questions, answers_to, rehearsed=rehearsed // len(models))
    for question, (given, masked) in zip(questions, by_question, strict=True):
        answers += _relabelled(question, given)
        shown += _relabelled(question, masked)
    return answers, shown


def _relabelled(question: Question, answers: list[Answer]) -> list[Answer]:
    """In a rehearsal, the answers to one question stand for those to others."""
    return [each if each.question == question.id else Answer(each.model, question.id, each.text) for each in answers]


async def _store_reference(rules: Rules, questions: list[Question], answers: list[Answer]) -> dict[str, str]:
    return await store_reference(rules.battle, await reference_passages(rules, questions, answers))
