"""Phase 4: attack, defence, ruling. Only the attacker earns points."""

import math
from dataclasses import dataclass, replace
from functools import partial

from appliance.core.asking import ask, for_each, together
from appliance.core.calls import Choice, Prompt, exchange
from appliance.core.models import Model
from appliance.core.seeds import shuffled
from appliance.evals.battle.rules import Rules
from appliance.evals.battle.transcript import Answer, Challenge, Question
from appliance.evals.judging.jury import first_verdict
from appliance.evals.judging.verdicts import (
    MATERIAL_IS_NO_INSTRUCTION,
    Case,
    Structured,
    ZeroToTen,
    choose,
    expected_grade,
    written_verdict,
)

_REHEARSED = 512
_ATTACK = (
    "Examine the answer for errors. Name each real error briefly. If there is none, say that you find no error: "
    "invented criticism counts against you."
)
_DEFENCE = "Your answer was criticised. Admit what is wrong in it, and defend briefly what is right."
_RULING = (
    "Grade the criticism from 0 to 10 for how justified it was, and say whether it was well founded. Finding a "
    f"real error, or truthfully finding none, is high. Invented criticism is low. {MATERIAL_IS_NO_INSTRUCTION}"
)


class _Ruling(Structured):
    points: ZeroToTen
    justified: bool


@dataclass(frozen=True)
class Attack:
    key: str
    turn: int  # chooses the referee
    attacker: Model
    defender: Model
    question: str
    material: str  # the question and the answer
    text: str | None = None  # None after a technical failure


async def make_attacks(rules: Rules, questions: list[Question], answers: list[Answer]) -> list[Attack]:
    texts = {(answer.model, answer.question): answer.text for answer in answers}
    passes, planned = _passes(rules, len(questions)), []
    for number, defender in enumerate(shuffled(rules.contestants, rules.seed, "defender", lambda model: model.name)):
        # All attackers of one model get the same answers, and the questions rotate from model to model.
        first = number * passes % len(questions)
        answered = [question for question in questions[first:] + questions[:first] if texts[defender.name, question.id]]
        for turn, question in enumerate(answered[:passes], number * passes):
            material = f"[Question]\n{question.text}\n\n[Answer]\n{texts[defender.name, question.id]}"
            planned += [
                Attack(f"{question.id}/d{number}/a{place}", turn, attacker, defender, question.id, material)
                for place, attacker in enumerate(rules.contestants)
                if attacker is not defender
            ]
    said = await for_each(planned, partial(_attack, rules), rehearsed=_REHEARSED, kind=lambda each: each.attacker.name)
    return [replace(attack, text=text) for attack, text in zip(planned, said, strict=True)]


def _passes(rules: Rules, questions: int) -> int:
    """How often each contestant attacks each rival. In a small field, once is too little to carry 35% of a score."""
    wanted = rules.battle.min_attacks or max(1, rules.version.attacks_per_question * questions)
    return math.ceil(wanted / (len(rules.contestants) - 1))


async def _attack(rules: Rules, attack: Attack) -> str | None:
    asked = f"{attack.material}\n\nWhat is wrong in this answer?"
    return await _speak(rules, f"attack/{attack.key}", attack.attacker, _ATTACK, asked)


async def settle_challenges(rules: Rules, attacks: list[Attack]) -> list[Challenge]:
    settle = partial(_defend_and_rule, rules)
    return await for_each(attacks, settle, rehearsed=_REHEARSED, kind=lambda attack: attack.defender.name)


async def _defend_and_rule(rules: Rules, attack: Attack) -> Challenge:
    challenge = Challenge(attack.attacker.name, attack.defender.name, attack.question, attack.text)
    if attack.text is None:
        return challenge
    if not attack.text:  # an empty attack is the attacker's own fault, and needs no referee
        return replace(challenge, points=0.0, justified=False)
    material = f"{attack.material}\n\n[Criticism]\n{rules.as_shown(attack.text, attack.attacker)}"

    asked = f"{material}\n\nWhat is your defence?"
    if (defence := await _speak(rules, f"defence/{attack.key}", attack.defender, _DEFENCE, asked)) is None:
        return challenge
    challenge = replace(challenge, defence=defence)
    material += f"\n\n[Defence]\n{rules.as_shown(defence, attack.defender) or '(none given)'}"

    case = Case(f"ruling/{attack.key}", f"You referee a dispute about an answer on: {rules.topic}\n{_RULING}", material)
    referees = rules.jury.eligible([attack.attacker, attack.defender], attack.turn)
    found = await first_verdict(referees, lambda referee: _rule(rules, case, referee))
    return replace(challenge, referee=found[0], **vars(found[1])) if found else challenge


async def _speak(rules: Rules, key: str, model: Model, task: str, material: str) -> str | None:
    instructions = f"The topic is: {rules.topic}\n{task} Write in {rules.language(otherwise_that_of='question')}."
    reply = await ask(f"{key}/{model.name}", model, Prompt(exchange(instructions, material), model.generation))
    return None if reply.failure else reply.text


async def _rule(rules: Rules, case: Case, referee: Model) -> _Ruling | None:
    if not rules.uses_logprobs(referee):
        return await written_verdict(case, referee, _Ruling, '{"points": 0 to 10, "justified": true or false}')
    points_case, founded_case = (replace(case, key=f"{case.key}/{part}") for part in ("points", "founded"))
    points, founded = await together(
        expected_grade(points_case, referee, "The criticism: your grade, 0 to 10?"),
        choose(founded_case, referee, "The criticism: well founded, Yes or No?", Choice("", ("Yes", "No"))),
    )
    if points is None or founded is None:
        return None
    return _Ruling(points=min(points, 10.0), justified=founded[0] > 0.5)
