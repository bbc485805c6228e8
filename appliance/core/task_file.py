"""Reads the prompts to be graded, from TOML or CSV."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

from appliance.core.documents import Table, read_table, validate
from appliance.core.errors import InputError
from appliance.core.fields import MAX_QUESTIONS, Name, Text
from appliance.core.sheets import open_sheet, visible
from appliance.core.suites import Task

_HEADINGS = {"prompt": ("question",), "category": (), "notes": ("note", "answer", "expected", "reference")}


class _Entry(Table):
    prompt: Text
    category: Name = "general"
    notes: Annotated[str, Field(max_length=100_000)] = ""


class _File(Table):
    prompts: list[_Entry]


def read_tasks(path: Path) -> tuple[Task, ...]:
    entries = read_table(_File, path).prompts if path.suffix.casefold() == ".toml" else _rows(path)
    tasks = tuple(_numbered(dict.fromkeys(entries)))
    if not 1 <= len(tasks) <= MAX_QUESTIONS:
        raise InputError(f"{path} holds {len(tasks):,} prompts. Give 1 to {MAX_QUESTIONS:,}.")
    return tasks


def category_of(text: str) -> str:
    words = visible(unicodedata.normalize("NFKC", text).replace("_", " ").replace("-", " "))
    return words.casefold().rstrip(".").replace("summariz", "summaris") or "general"


def _rows(path: Path) -> Iterator[_Entry]:
    for line, cells in open_sheet(path, _HEADINGS, optional=2).numbered_rows(free_text=True):
        if filled := {name: cell.replace("\r\n", "\n").replace("\r", "\n") for name, cell in cells.items() if cell}:
            yield validate(_Entry, filled, f"{path}, line {line}")


def _numbered(entries: Iterable[_Entry]) -> Iterator[Task]:
    counts: Counter[str] = Counter()
    for entry in entries:
        counts[category := category_of(entry.category)] += 1
        yield Task(f"{category} {counts[category]}", category, entry.prompt, entry.notes)
