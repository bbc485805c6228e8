"""Phase 2: each contestant answers each question, without seeing the others' answers."""

from dataclasses import replace

from appliance.core.asking import ask, together
from appliance.core.calls import Prompt, exchange
from appliance.core.models import Model
from appliance.methods.battle.rules import Rules
from appliance.methods.battle.transcript import Answer, Question

_INSTRUCTION = "Answer the question correctly and clearly."


async def collect_answers(rules: Rules, questions: list[Question]) -> list[Answer]:
    return await together(
        answer(rules, f"answer/{question.id}", model, question, _INSTRUCTION)
        for question in questions
        for model in rules.contestants
    )


async def answer(rules: Rules, key: str, model: Model, question: Question, instruction: str) -> Answer:
    language = rules.language(otherwise_that_of="question")
    messages = exchange(f"The topic is: {rules.topic}\n{instruction} Write in {language}.", question.text)
    reply = await ask(f"{key}/{model.name}", model, Prompt(messages, model.generation))
    return Answer(model.name, question.id, None if reply.failure else reply.text, reply.cut_off)


def as_shown(rules: Rules, answers: list[Answer]) -> list[Answer]:
    """What jurors and attackers get to see. The transcript keeps what was said."""
    authors = {model.name: model for model in rules.contestants}
    return [replace(each, text=each.text and rules.as_shown(each.text, authors[each.model])) for each in answers]
