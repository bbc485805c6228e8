"""Reads a table in CSV, as programs write it and spreadsheets save it."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path

from appliance.config.columns import BATCH_ROWS, INVISIBLE, Batch, Layout, letters
from appliance.core.documents import open_text
from appliance.core.errors import InputError

_LINE_BREAK = re.compile(r"\r\n?|\n")
_QUOTE_REMEDY = 'Check its quotes: a cell that starts with " must end with one, and a " inside it is written "".'


@dataclass(frozen=True)
class CsvTable:
    path: Path
    layout: Layout
    delimiter: str
    header_line: int
    headings: list[str]
    places: dict[str, int]

    def batches(self) -> Iterator[Batch]:
        width, first = len(self.headings), self.header_line + 1
        unusable = [place for place in range(width) if not self._may_hold_text(place)]
        with open_text(self.path, newline="") as file:
            for _ in range(self.header_line):
                file.readline()
            # A lenient reader takes all that follows an open quote for one cell, and says nothing.
            reader = csv.reader(file, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            while True:
                rows: list[list[str]] = []
                try:
                    rows.extend(islice(reader, BATCH_ROWS))
                except csv.Error as error:
                    line = first + sum(map(_lines_in, rows))
                    raise self._fault(line, f"the row cannot be read ({error}). {_QUOTE_REMEDY}") from error
                if not rows:
                    return
                end = self.header_line + reader.line_num + 1
                lines: Sequence[int] = range(first, end)
                if len(lines) > len(rows) or set(map(len, rows)) != {width}:
                    lines = list(self._pad_or_refuse(rows, first))
                self._refuse_text_in(unusable, rows, lines)
                columns = {name: map(itemgetter(place), rows) for name, place in self.places.items()}
                yield Batch("line", lines, columns, _as_typed)
                first = end

    def _may_hold_text(self, place: int) -> bool:
        is_index = place == 0 and letters(self.headings[0]) in ("", "unnamed:0")  # as pandas and R write it
        return place in self.places.values() or is_index or self.layout.may_ignore(self.headings[place])

    def _refuse_text_in(self, places: list[int], rows: list[list[str]], lines: Sequence[int]) -> None:
        for place in places:
            for line, row in zip(lines, rows, strict=True):
                if not row[place].strip():
                    continue
                if not letters(self.headings[place]):
                    raise self._fault(line, f"column {place + 1} has no heading. Give it one, or # to ignore it.")
                raise self.layout.unusable(self.headings[place], f"{self.path}, line {line}")

    def _pad_or_refuse(self, rows: list[list[str]], line: int) -> Iterator[int]:
        """Pads short rows, and yields the line on which each row starts."""
        width = len(self.headings)
        for row in rows:
            if (length := _lines_in(row)) > 1 and self._has_swallowed_rows(row):
                problem = f"a quote opens here and closes on line {line + length - 1}"
                raise self._fault(line, f"{problem}, so the rows between would be lost. {_QUOTE_REMEDY}")
            if any(cell.strip() for cell in row[width:]):
                raise self._fault(line, f'it has too many cells. Put text with "{self.delimiter}" in quotes.')
            if len(row) <= min(self.places.values()) and "".join(row).strip():  # or it would pass for an empty row
                raise self._fault(
                    line, f"it has too few cells to reach `{self.layout.needed[0]}`. Add the missing ones."
                )
            row += [""] * (width - len(row))
            yield line
            line += length

    def _has_swallowed_rows(self, row: list[str]) -> bool:
        """Detects two stray quotes, which make valid CSV, by a cell whose further lines all read as rows."""
        prose = {self.places.get(name) for name in self.layout.prose}
        for place, cell in enumerate(row):
            if place not in prose and _LINE_BREAK.search(cell.strip()):
                *between, last = (text.split(self.delimiter) for text in _LINE_BREAK.split(cell)[1:])
                further = (cells for cells in (*between, last + row[place + 1 :]) if "".join(cells).strip())
                if all(map(self._reads_as_a_row, further)):
                    return True
        return False

    def _reads_as_a_row(self, cells: list[str]) -> bool:
        if self.layout.is_row is None:
            return len(cells) == len(self.headings)
        padded = cells + [""] * len(self.headings)
        return self.layout.is_row({name: padded[place] for name, place in self.places.items()})

    def _fault(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")


def find_table(path: Path, layout: Layout, first_lines: Sequence[str]) -> CsvTable | None:
    """Finds the header, which is the first line with the needed columns. Lines above it are a title."""
    for number, line in enumerate(first_lines, 1):
        for delimiter in ",;\t|":
            headings = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if set(map(layout.column_of, headings)).issuperset(layout.needed):
                places = layout.places(headings, f"{path}, line {number}")
                return CsvTable(path, layout, delimiter, number, headings, places)
    return None


def _as_typed(cell: str) -> str:
    """Removes colour codes, invisible characters and Windows line ends."""
    return _LINE_BREAK.sub("\n", INVISIBLE.sub("", cell)).strip()


def _lines_in(row: list[str]) -> int:
    return 1 + len(_LINE_BREAK.findall(",".join(row)))
