"""A battle's own questions."""

from collections.abc import Iterator
from pathlib import Path

from appliance.config.battle_file import BattleFile
from appliance.config.rows import is_table
from appliance.config.task_file import TASK_TABLE, read_entries
from appliance.core.documents import MAX_QUESTIONS, read_text, under
from appliance.core.errors import InputError


def questions_of(file: BattleFile, path: Path) -> int | tuple[str, ...]:
    """How many questions to ask the contestants for, or the user's own."""
    if isinstance(file.questions, int):
        return file.questions
    if isinstance(file.questions, list):
        return tuple(dict.fromkeys(file.questions))
    source = under(path.parent, file.questions)
    if not source.is_file():
        raise InputError(
            f"{path}: `questions`: there is no file {source}. Give a number without quotes, a list of questions, "
            "or the path of a table or of a text file with one question a line."
        )
    texts = _prompts(source, file) if is_table(source, TASK_TABLE) else map(str.strip, read_text(source).split("\n"))
    questions = tuple(dict.fromkeys(filter(None, texts)))
    if not 1 <= len(questions) <= MAX_QUESTIONS:
        raise InputError(f"{source} holds {len(questions)} questions. Give 1 to {MAX_QUESTIONS}.")
    return questions


def _prompts(source: Path, file: BattleFile) -> Iterator[str]:
    systems = {file.generation_of(model).system for model in file.models if model.role in ("both", "answeronly")}
    for row, entry in read_entries(source):
        problems = []
        if entry.system and systems != {entry.system}:
            problems.append("A battle takes no `system` for each question: set one as `system` in [generation].")
        if answers := [f"`{name}`" for name in ("expected", "notes", "check") if row.cells[name]]:
            problems.append(
                f"A battle's jurors see no right answers, so {' and '.join(answers)} would count for nothing: "
                "`appliance grade` uses right answers."
            )
        if problems:
            raise row.fault(f"{' '.join(problems)} To battle without a column, put a # before its name.")
        yield entry.prompt
