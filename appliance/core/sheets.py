"""Finds the columns of a CSV file, as programs write it and spreadsheets save it."""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from appliance.core.documents import MAX_DOCUMENT_BYTES, open_text
from appliance.core.errors import InputError

_HEADER_WITHIN = 50  # lines
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00\u200b\ufeff]")


@dataclass(frozen=True)
class Sheet:
    path: Path
    delimiter: str
    header_line: int
    columns: dict[str, int]  # of the headings that it has
    width: int  # of the header

    @contextmanager
    def rows(self, *, strict: bool = False) -> Iterator["csv.Reader"]:  # type: ignore[name-defined]
        with open_text(self.path, newline="") as file:
            for _ in range(self.header_line):
                file.readline()
            reader = csv.reader(file, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
            try:
                yield reader
            except csv.Error as error:
                raise self.fault(self.header_line + reader.line_num, f"{error}. Check its quotes.") from error

    def numbered_rows(self, *, free_text: bool = False) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's first line, and its cells by heading. In free text, a stray quote or comma would lose words."""
        with self.rows(strict=free_text) as reader:
            line = self.header_line + 1
            for row in reader:
                if free_text and any(cell.strip() for cell in row[self.width :]):
                    raise self.fault(line, f'it has too many cells. Put text with "{self.delimiter}" in quotes.')
                cells = row + [""] * self.width
                yield line, {name: _INVISIBLE.sub("", cells[column]).strip() for name, column in self.columns.items()}
                line = self.header_line + reader.line_num + 1

    def fault(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")


def open_sheet(
    path: Path, headings: Mapping[str, tuple[str, ...]], *, optional: int = 0, most_bytes: int = MAX_DOCUMENT_BYTES
) -> Sheet:
    """`headings` gives each column's other names. The last `optional` of them may be missing."""
    with open_text(path, newline="") as file:
        if path.stat().st_size > most_bytes or not path.is_file():
            raise InputError(f"{path} must be an ordinary file of at most {most_bytes // 2**20:,} MiB.")
        lines = [file.readline(100_000) for _ in range(_HEADER_WITHIN)]
    needed = list(headings)[: len(headings) - optional]
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            cells = [letters(c) for row in csv.reader([line], delimiter=delimiter, skipinitialspace=True) for c in row]
            found = {
                name: [column for column, cell in enumerate(cells) if cell in (name, *others)]
                for name, others in headings.items()
            }
            if all(found[name] for name in needed):
                if twice := next((name for name in needed if len(found[name]) > 1), None):
                    raise InputError(f"{path}, line {number}: two columns mean `{twice}`. Rename one.")
                columns = {name: columns[0] for name, columns in found.items() if columns}
                return Sheet(path, delimiter, number, columns, len(cells))
    listed = " and ".join(filter(None, [", ".join(needed[:-1]), needed[-1]]))
    raise InputError(f"{path} has no header with the columns {listed}. Add one: {','.join(headings)}")


def visible(text: str) -> str:
    """Two names that look the same are one."""
    return " ".join(_INVISIBLE.sub("", text).split())


def letters(text: str) -> str:
    return re.sub(r"[\s_()-]+", "", visible(text).casefold())
