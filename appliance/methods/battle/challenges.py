"""Phase 4: attack, defence, ruling. Only the attacker earns points."""

from dataclasses import replace

from appliance.core.asking import ask, together
from appliance.core.calls import Prompt, Reading, exchange
from appliance.core.models import Model
from appliance.core.seeds import shuffled
from appliance.methods.battle.rules import MATERIAL_IS_NO_INSTRUCTION, Rules
from appliance.methods.battle.transcript import Answer, Challenge, Question
from appliance.methods.forms import Form, ZeroToTen
from appliance.methods.judging import Case, read, read_grade, state
from appliance.methods.jury import first_verdict

_ATTACK = (
    "Examine the answer for errors. Name each real error briefly. If there is none, say that you find no error: "
    "invented criticism counts against you."
)
_DEFENCE = "Your answer was criticised. Admit what is wrong in it, and defend briefly what is right."
_RULING = (
    "Grade the criticism from 0 to 10 for how justified it was, and say whether it was well founded. Finding a "
    f"real error, or truthfully finding none, is high. Invented criticism is low. {MATERIAL_IS_NO_INSTRUCTION}"
)


class _Ruling(Form):
    points: ZeroToTen
    justified: bool


async def hold_challenges(rules: Rules, questions: list[Question], answers: list[Answer]) -> list[Challenge]:
    texts = {(answer.model, answer.question): answer.text for answer in answers}
    challenges = []
    for number, defender in enumerate(shuffled(rules.contestants, rules.seed, "defender", lambda m: m.name)):
        # All attackers of one model get the same answer, and the question rotates from model to model.
        first = number % len(questions)
        for question in questions[first:] + questions[:first]:
            if text := texts[defender.name, question.id]:
                challenges += [
                    _challenge(rules, attacker, defender, question, text, turn=number, place=place)
                    for place, attacker in enumerate(rules.contestants)
                    if attacker is not defender
                ]
                break
    return await together(challenges)


async def _challenge(
    rules: Rules, attacker: Model, defender: Model, question: Question, answer: str, *, turn: int, place: int
) -> Challenge:
    challenge = Challenge(attacker.name, defender.name, question.id)
    key = f"{question.id}/d{turn}/a{place}"
    material = f"[Question]\n{question.text}\n\n[Answer]\n{answer}"

    attack = await _speak(rules, f"attack/{key}", attacker, _ATTACK, f"{material}\n\nWhat is wrong in this answer?")
    if attack is None:
        return challenge
    if not attack:  # silence is the attacker's own doing
        return replace(challenge, attack="", points=0.0, justified=False)
    material += f"\n\n[Criticism]\n{attack}"

    defence = await _speak(rules, f"defence/{key}", defender, _DEFENCE, f"{material}\n\nWhat is your defence?")
    challenge = replace(challenge, attack=attack, defence=defence)
    if defence is None:
        return challenge
    material += f"\n\n[Defence]\n{defence or '(none given)'}"

    case = Case(f"ruling/{key}", f"You referee a dispute about an answer on: {rules.topic}\n{_RULING}", material)
    referees = rules.jury.eligible([attacker, defender], turn)
    found = await first_verdict(referees, lambda referee: _rule(rules, case, referee))
    return replace(challenge, referee=found[0], **vars(found[1])) if found else challenge


async def _speak(rules: Rules, key: str, model: Model, task: str, material: str) -> str | None:
    instructions = f"The topic is: {rules.topic}\n{task} Write in {rules.language(otherwise_that_of='question')}."
    reply = await ask(f"{key}/{model.name}", model, Prompt(exchange(instructions, material), model.generation))
    return None if reply.failure else reply.text


async def _rule(rules: Rules, case: Case, referee: Model) -> _Ruling | None:
    if not rules.reads(referee):
        return await state(case, referee, _Ruling, '{"points": 0 to 10, "justified": true or false}')
    points_case, founded_case = (replace(case, key=f"{case.key}/{part}") for part in ("points", "founded"))
    points, founded = await together(
        read_grade(points_case, referee, "The criticism: your grade, 0 to 10?"),
        read(founded_case, referee, "The criticism: well founded, Yes or No?", Reading("", ("Yes", "No"))),
    )
    if points is None or founded is None:
        return None
    return _Ruling(points=min(points, 10.0), justified=founded[0] > 0.5)
