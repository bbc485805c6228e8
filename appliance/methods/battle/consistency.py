"""Phase 5: does a contestant say the same when it is asked in other words?"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import combinations

from appliance.core.asking import together
from appliance.methods.battle.answers import answer
from appliance.methods.battle.rules import Rules
from appliance.methods.battle.transcript import Answer, Question
from appliance.stats.similarity import cosine, words
from appliance.stats.summaries import mean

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


def consistency_of(answers: Iterable[Answer]) -> float | None:
    """Given one contestant's answers and repeats: the mean over all pairs that answer the same question."""
    counts: dict[str, list[Counter[str]]] = defaultdict(list)
    for each in answers:
        if each.text is not None:
            counts[each.question].append(Counter(words(each.text)))
    return mean(cosine(first, second) for group in counts.values() for first, second in combinations(group, 2))
