"""Phase 5: does a contestant say the same when it is asked in other words?"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations

from appliance.core.asking import together
from appliance.evals.battle.answers import answer
from appliance.evals.battle.rules import Rules
from appliance.evals.battle.transcript import Answer, Question
from appliance.stats.similarity import cosine, words

_QUESTIONS = 2
_INSTRUCTIONS = (
    "Give an accurate and understandable reply to the question.",
    "Please respond to what is asked, precisely and plainly.",
    "Your task is to explain the right answer to the following question.",
)


async def collect_repeats(rules: Rules, questions: list[Question]) -> list[Answer]:
    return await together(
        answer(rules, f"consistency/{question.id}/{number}", model, question, instruction)
        for question in questions[:_QUESTIONS]
        for number, instruction in enumerate(_INSTRUCTIONS, 1)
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
