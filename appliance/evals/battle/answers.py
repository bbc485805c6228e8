"""Phase 2: each contestant answers each question, without seeing the others' answers."""

from dataclasses import replace

from appliance.core.asking import ask, together
from appliance.core.calls import Message, Prompt, exchange
from appliance.core.models import Model
from appliance.evals.battle.rules import Rules
from appliance.evals.battle.transcript import Answer, Question
from appliance.evals.fidelity.method import Passage

_MOST_PASSAGES = 32  # more would add gigabytes to the store, and little to the precision
_INSTRUCTION = "Answer the question correctly and clearly."


async def collect_answers(rules: Rules, questions: list[Question]) -> list[Answer]:
    return await together(
        answer(rules, f"answer/{question.id}", model, question, _INSTRUCTION)
        for question in questions
        for model in rules.contestants
    )


async def answer(rules: Rules, key: str, model: Model, question: Question, instruction: str) -> Answer:
    messages = _messages(rules, question, instruction)
    reply = await ask(f"{key}/{model.name}", model, Prompt(messages, model.generation))
    return Answer(model.name, question.id, None if reply.failure else reply.text, reply.cut_off)


def as_shown(rules: Rules, answers: list[Answer]) -> list[Answer]:
    """What jurors and attackers get to see. The transcript keeps what was said."""
    authors = {model.name: model for model in rules.contestants}
    return [replace(each, text=each.text and rules.as_shown(each.text, authors[each.model])) for each in answers]


async def reference_passages(rules: Rules, questions: list[Question], answers: list[Answer]) -> list[Passage]:
    """The reference's own answers. One that does not compete gives them now."""
    if (reference := rules.battle.reference) is None:
        return []
    questions, own = questions[:_MOST_PASSAGES], [each for each in answers if each.model == reference.name]
    own = own or await together(answer(rules, f"answer/{q.id}", reference, q, _INSTRUCTION) for q in questions)
    asked = (Prompt(_messages(rules, q, _INSTRUCTION), reference.generation).with_system() for q in questions)
    return [Passage(prompt.messages, each.text or "") for prompt, each in zip(asked, own, strict=False)]


def _messages(rules: Rules, question: Question, instruction: str) -> tuple[Message, ...]:
    language = rules.language(otherwise_that_of="question")
    return exchange(f"The topic is: {rules.topic}\n{instruction} Write in {language}.", question.text)
