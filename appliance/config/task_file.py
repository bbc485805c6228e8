"""Reads a table of prompts: those that `grade` asks, or a battle's questions."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from appliance.config.columns import Layout, visible
from appliance.config.rows import Row, read_rows
from appliance.core.documents import Name, Text, TomlTable, validate
from appliance.core.errors import InputError

TASK_TABLE = Layout(
    columns={
        "prompt": ("prompts", "question", "questions"),
        "expected": ("answer", "answers", "reference", "expectedanswer", "expectedoutput", "referenceanswer"),
        "notes": ("note",),
        "check": (),
        "system": ("systemprompt", "systemmessage"),
        "category": (),
    },
    needed=("prompt",),
    prose=("prompt", "expected", "notes", "system"),
    structured=("expected", "notes"),
    # Any other column may hold a part of the question, such as `context` or `choices`, or a setting.
    harmless=(
        *("id", "idx", "index", "no", "no.", "nr", "nr.", "number", "row", "uid", "uuid"),
        *("questionid", "promptid", "taskid", "name", "source", "url", "license", "split", "version"),
        *("author", "owner", "date", "created", "updated", "comment", "comments", "remark", "remarks"),
        *("difficulty", "level", "tag", "tags", "topic", "subject"),
    ),
)

_Optional = Annotated[str, Field(max_length=100_000)]


class TaskEntry(TomlTable):
    prompt: Text
    expected: _Optional = ""
    notes: _Optional = ""
    check: _Optional = ""
    system: _Optional = ""
    category: Name = "general"


def read_entries(path: Path) -> Iterator[tuple[Row, TaskEntry]]:
    """Whoever calls this must use or refuse each field that would change its result."""
    for row in read_rows(path, TASK_TABLE):
        yield row, validate(TaskEntry, {name: cell for name, cell in row.cells.items() if cell}, row.where)


@dataclass(frozen=True)
class Task:
    """A prompt to be graded."""

    id: str
    category: str
    prompt: str
    notes: str = ""  # on the right answer, for the judge alone
    system: str = ""  # this prompt's own system prompt


def read_tasks(path: Path) -> tuple[Task, ...]:
    """Numbers the tasks within each category. A row that is repeated counts once."""
    tasks: dict[TaskEntry, Task] = {}
    counts: Counter[str] = Counter()
    for row, entry in read_entries(path):
        if entry.check:
            raise row.fault(
                "a judge grades the answers, so `check` would not be applied. To ignore it, call it `#check`."
            )
        category = category_of(entry.category)
        if (key := entry.model_copy(update={"category": category})) not in tasks:
            counts[category] += 1
            notes = "\n\n".join(filter(None, (entry.expected, entry.notes)))
            tasks[key] = Task(f"{category} {counts[category]}", category, entry.prompt, notes, entry.system)
    if not tasks:
        raise InputError(f"{path} holds no prompts. Add a row for each.")
    return tuple(tasks.values())


def category_of(text: str) -> str:
    words = visible(unicodedata.normalize("NFKC", text).replace("_", " ").replace("-", " "))
    return words.casefold().rstrip(".").replace("summariz", "summaris") or "general"
