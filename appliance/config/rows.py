"""The one reader of users' tables, in CSV, JSON Lines, JSON or TOML.

A row is read whole, or refused with its line. A column is used, refused, or known to change nothing.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from appliance.config.columns import Batch, Cells, Layout
from appliance.config.csv_rows import find_table
from appliance.config.keyed_rows import json_batches, toml_batches
from appliance.core.documents import open_text
from appliance.core.errors import InputError

_JSON = (".jsonl", ".ndjson", ".json")
_UNREAD = (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".yaml", ".yml", ".xml")
_HEADER_WITHIN = 50  # lines
_LONGEST_HEADING = 40
_BARE_HEADINGS = re.compile(r'"?#?[a-z_]\w*"?( ?[,;\t|] ?"?#?[a-z_]\w*"?)+', re.ASCII | re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')


@dataclass(frozen=True)
class Row:
    where: str  # the file and the line
    cells: Cells  # of every column of the layout; "" where there is none

    def fault(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")


def read_rows(path: Path, layout: Layout) -> Iterator[Row]:
    """Yields the rows, except empty ones and headers that concatenated files repeat."""
    for row in all_rows(path, layout):
        filled = ((name, cell) for name, cell in row.cells.items() if cell)
        if not all(len(cell) < _LONGEST_HEADING and layout.column_of(cell) == name for name, cell in filled):
            yield row


def all_rows(path: Path, layout: Layout) -> Iterator[Row]:
    for batch in read_batches(path, layout):
        for number, *texts in zip(batch.numbers, *batch.columns.values(), strict=True):
            cells = dict(zip(batch.columns, map(batch.tidy, texts), strict=True))
            yield Row(f"{path}, {batch.unit} {number}", dict.fromkeys(layout.columns, "") | cells)


def read_batches(path: Path, layout: Layout) -> Iterator[Batch]:
    if (suffix := path.suffix.casefold()) in _UNREAD:
        raise InputError(f"{path}: {suffix} files cannot be read. Save it as CSV, with the encoding UTF-8.")
    lines = _first_lines(path, layout)
    if suffix == ".toml":
        return toml_batches(path, layout)
    if suffix in _JSON or _JSON_START.match("".join(lines)):
        return json_batches(path, layout, is_list="".join(lines).lstrip().startswith("["))
    if table := find_table(path, layout, lines):
        return table.batches()
    listed = " and ".join(filter(None, [", ".join(layout.needed[:-1]), layout.needed[-1]]))
    raise InputError(
        f"{path} has no header with the column{'s' if len(layout.needed) > 1 else ''} {listed}. "
        f"Add one as its first line: {','.join(layout.needed)}"
    )


def is_table(path: Path, layout: Layout) -> bool:
    """Tells a table from plain text. Spreadsheets also save tables as .txt, so the header decides."""
    if path.suffix.casefold() in (".csv", ".tsv", ".toml", *_JSON, *_UNREAD):
        return True
    if _JSON_START.match("".join(lines := _first_lines(path, layout))):
        return True
    # Bare words between delimiters are no question, and a question with a comma is no header.
    if _BARE_HEADINGS.fullmatch(lines[0].strip()):
        return True
    table = find_table(path, layout, lines)
    return table is not None and (len(table.places) > 1 or (table.header_line == 1 and table.delimiter == "\t"))


def _first_lines(path: Path, layout: Layout) -> list[str]:
    # Opening a pipe would wait for ever.
    if path.exists() and (not path.is_file() or path.stat().st_size > layout.most_bytes):
        raise InputError(f"{path} must be an ordinary file of at most {layout.most_bytes // 2**20:,} MiB.")
    with open_text(path, newline="") as file:
        return [file.readline(100_000) for _ in range(_HEADER_WITHIN)]
