"""Phases 2 and 5: each contestant answers each question, and later some again, asked in other words."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from appliance.core.asking import ask, together
from appliance.core.calls import Message, Prompt, exchange
from appliance.core.models import Model
from appliance.evals.battle.rules import Rules
from appliance.evals.battle.transcript import Answer, Question
from appliance.evals.fidelity.method import Passage
from appliance.stats.similarity import cosine, words

_MOST_PASSAGES = 32  # more would add gigabytes to the store, and little to the precision
_INSTRUCTION = "Answer the question correctly and clearly."
_REPEATED_QUESTIONS = 2
_PARAPHRASES = (
    "Give an accurate and understandable reply to the question.",
    "Please respond to what is asked, precisely and plainly.",
    "Your task is to explain the right answer to the following question.",
)


async def collect_answers(rules: Rules, question: Question, models: Sequence[Model]) -> list[Answer]:
    return await together(answer(rules, f"answer/{question.id}", model, question, _INSTRUCTION) for model in models)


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


async def collect_repeats(rules: Rules, questions: list[Question]) -> list[Answer]:
    return await together(
        answer(rules, f"consistency/{question.id}/{number}", model, question, instruction)
        for question in questions[:_REPEATED_QUESTIONS]
        for number, instruction in enumerate(_PARAPHRASES, 1)
        for model in rules.contestants
    )


def similarities(answers: list[Answer], repeats: list[Answer]) -> Iterator[tuple[str, str, float]]:
    """Model, question and cosine, for every pair of one model's answers to one question."""
    repeated = {each.question for each in repeats}
    counts: dict[tuple[str, str], list[Counter[str]]] = defaultdict(list)
    for each in (*answers, *repeats):
        if each.text is not None and each.question in repeated:
            counts[each.model, each.question].append(Counter(words(each.text)))
    for (model, question), group in counts.items():
        yield from ((model, question, cosine(first, second)) for first, second in combinations(group, 2))
