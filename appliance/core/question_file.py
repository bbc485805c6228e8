"""A battle's own questions."""

from pathlib import Path

from appliance.core.battle_file import BattleFile
from appliance.core.documents import read_text, under
from appliance.core.errors import InputError
from appliance.core.fields import MAX_QUESTIONS


def questions_of(file: BattleFile, path: Path) -> int | tuple[str, ...]:
    """How many questions to ask the contestants for, or the user's own."""
    if isinstance(file.questions, int):
        return file.questions
    if isinstance(file.questions, list):
        return tuple(dict.fromkeys(file.questions))
    source = under(path.parent, file.questions)
    if not source.is_file():
        raise InputError(
            f"{path}: `questions`: there is no file {source}. Give a number without quotes, "
            "a list of questions, or the path of a text file with one question a line."
        )
    lines = [line.strip() for line in read_text(source).split("\n")]
    questions = tuple(dict.fromkeys(line for line in lines if line))
    if not 1 <= len(questions) <= MAX_QUESTIONS:
        raise InputError(f"{source} holds {len(questions)} questions. Give 1 to {MAX_QUESTIONS}, one a line.")
    return questions
