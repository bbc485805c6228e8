"""The battle from first question to last ruling. Whatever can run side by side does, to save loads."""

from dataclasses import replace
from typing import TypeVar

from appliance.core.asking import Asking, begin, for_each, is_rehearsal, together
from appliance.evals.battle.answers import as_shown, collect_answers, collect_repeats, reference_passages
from appliance.evals.battle.audit import audit_jury
from appliance.evals.battle.challenges import make_attacks, settle_challenges
from appliance.evals.battle.duels import hold_duels
from appliance.evals.battle.grades import collect_self_grades, collect_single_grades
from appliance.evals.battle.questions import choose_questions
from appliance.evals.battle.rules import Rules
from appliance.evals.battle.settings import Battle
from appliance.evals.battle.transcript import Answer, Question, Transcript
from appliance.evals.fidelity.method import compare_files, store_reference
from appliance.evals.speed.method import time_round

T = TypeVar("T")

_STAGES = 3


async def play_battle(battle: Battle) -> Transcript:
    rules = Rules(battle)
    self_grades, transcript = await together(collect_self_grades(rules), _five_phases(rules))
    return replace(transcript, self_grades=self_grades)


async def _five_phases(rules: Rules) -> Transcript:
    questions = await choose_questions(rules)
    answering = await begin(_answers(rules, questions))  # so that answers are asked before their repeats
    (answers, shown), repeats = await _timed(rules, 0, together(answering.result(), collect_repeats(rules, questions)))
    # Fidelity needs no load of its own: the reference is loaded for its attacks, and the others for their defences.
    preparing = together(
        audit_jury(rules, questions, shown),
        make_attacks(rules, questions, shown),
        _store_reference(rules, questions, answers),
    )
    audits, attacks, distributions = await _timed(rules, 1, preparing)
    # A rehearsal's verdicts are random. One juror would pass the audit by chance, and be given all the work.
    if not await is_rehearsal():
        rules = Rules(rules.battle, {audit.juror for audit in audits if audit.passed is False})
    (duels, challenges, grades), _ = await together(
        together(
            hold_duels(rules, questions, shown),
            settle_challenges(rules, attacks),
            collect_single_grades(rules, questions, shown),
        ),
        _timed(rules, 2, compare_files(rules.battle, distributions)),
    )
    return Transcript({}, questions, answers, repeats, duels, challenges, grades, audits)


async def _timed(rules: Rules, stage: int, work: Asking[T]) -> T:
    """Every contestant is loaded for each stage, so a third of its timed calls are made in each."""
    result, _ = await together(work, time_round(rules.battle, stage, _STAGES))
    return result


async def _answers(rules: Rules, questions: list[Question]) -> tuple[list[Answer], list[Answer]]:
    """The answers as they were given, and as jurors see them."""

    async def answers_to(question: Question) -> tuple[list[Answer], list[Answer]]:
        return (given := await collect_answers(rules, [question])), as_shown(rules, given)

    answers, shown = [], []
    by_question = await for_each(questions, answers_to, rehearsed=1024 // len(rules.contestants))
    for question, (given, masked) in zip(questions, by_question, strict=True):
        answers += _relabelled(question, given)
        shown += _relabelled(question, masked)
    return answers, shown


def _relabelled(question: Question, answers: list[Answer]) -> list[Answer]:
    """In a rehearsal, the answers to one question stand for those to others."""
    return [each if each.question == question.id else Answer(each.model, question.id, each.text) for each in answers]


async def _store_reference(rules: Rules, questions: list[Question], answers: list[Answer]) -> dict[str, str]:
    return await store_reference(rules.battle, await reference_passages(rules, questions, answers))
