"""Reads duels from a CSV file, as programs write it and spreadsheets save it."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, islice
from operator import itemgetter
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from appliance.core.errors import InputError
from appliance.core.sheets import Sheet, letters, open_sheet, visible

MAX_BYTES = 2**30
MAX_MODELS = 1000
_CHUNK_ROWS = 500
_HEADINGS = {"a": ("modela",), "b": ("modelb",), "winner": (), "question": ("questionid",)}
_SHARES = {"a": 1.0, "modela": 1.0, "b": 0.0, "modelb": 0.0, "tie": 0.5, "draw": 0.5, "tiebothbad": 0.5, "bothbad": 0.5}

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class DuelFile:
    names: list[str]
    a: Indices
    b: Indices
    share: NDArray[np.float64]  # of a
    question: Indices | None


def read_duel_file(path: Path) -> DuelFile:
    sheet = open_sheet(path, _HEADINGS, optional=1, most_bytes=MAX_BYTES)
    texts, (a_cells, b_cells, winner_cells, *question_cells) = _cells(sheet)
    # Each distinct text is looked at once, and the rest is arrays.
    folded = [unicodedata.normalize("NFKC", visible(text)).casefold() for text in texts]
    identity = _numbered(folded)
    a, b, winner, empty = identity[a_cells], identity[b_cells], identity[winner_cells], identity[0]
    filled = (a != empty) | (b != empty) | (winner != empty)
    if not filled.any():
        raise InputError(f"{path} has a header and no duels.")
    for wrong, problem in (
        ((a == empty) | (b == empty), "a model's name is missing."),
        (a == b, "{a} duels itself. Remove the row."),
        *(
            (identity[cells] == empty, "the question is empty. Fill it in, or remove the column.")
            for cells in question_cells
        ),
    ):
        if (wrong & filled).any():
            _refuse(sheet, wrong & filled, problem)
    share = _shares(
        sheet,
        filled,
        _per_text(lambda text: _SHARES.get(letters(text), np.nan), texts, winner_cells),
        np.select([winner == a, winner == b], [1.0, 0.0], np.nan),
    )

    both = np.concatenate([a[filled], b[filled]])
    models = np.flatnonzero(np.bincount(both))
    if len(models) > MAX_MODELS:
        raise InputError(
            f"{path} names {len(models):,} models, and the limit is {MAX_MODELS:,}. Check the columns a and b."
        )
    spelling = {
        folded[cell]: visible(texts[cell])
        for cell in np.flatnonzero(np.bincount(np.concatenate([a_cells, b_cells])))[::-1]
    }
    keys = list(dict.fromkeys(folded))
    first, second = np.split(np.searchsorted(models, both), 2)
    question = identity[question_cells[0]][filled] if question_cells else None
    return DuelFile([spelling[keys[model]] for model in models], first, second, share[filled], question)


def _refuse(sheet: Sheet, wrong: NDArray[np.bool_], problem: str) -> NoReturn:
    """`problem` may name the first wrong row's {a}, {b} and {winner}."""
    line, cells = next(islice(sheet.numbered_rows(), int(wrong.argmax()), None))
    raise sheet.fault(line, problem.format(**{name: repr(cell[:80]) for name, cell in cells.items()}))


def _numbered(keys: Sequence[str]) -> Indices:
    numbers: dict[str, int] = defaultdict(count().__next__)
    return np.fromiter(map(numbers.__getitem__, keys), np.intp, len(keys))


def _per_text(value_of: Callable[[str], float], texts: list[str], cells: Indices) -> NDArray[np.float64]:
    values, used = np.zeros(len(texts)), np.flatnonzero(np.bincount(cells))
    values[used] = [value_of(texts[cell]) for cell in used]
    return values[cells]


def _cells(sheet: Sheet) -> tuple[list[str], list[Indices]]:
    """Every distinct text, with "" first, and for each column the number of each row's text."""
    numbers: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
    columns: list[list[int]] = [[] for _ in sheet.columns.values()]
    width = max(sheet.columns.values()) + 1
    with sheet.rows() as reader:
        while chunk := list(islice(reader, _CHUNK_ROWS)):
            if min(map(len, chunk)) < width:
                chunk = [row + [""] * width for row in chunk]
            for cells, column in zip(columns, sheet.columns.values(), strict=True):
                cells += map(numbers.__getitem__, map(itemgetter(column), chunk))
    return list(numbers), [np.array(cells, np.intp) for cells in columns]


def _shares(
    sheet: Sheet, filled: NDArray[np.bool_], by_seat: NDArray[np.float64], by_name: NDArray[np.float64]
) -> NDArray[np.float64]:
    """A winner is a seat or a name. Where models are called "a" or "b", the other rows must show which is meant."""
    seat, name = filled & ~np.isnan(by_seat), filled & ~np.isnan(by_name)
    if (unknown := filled & ~seat & ~name).any():
        _refuse(sheet, unknown, "the winner {winner} is unknown. Write a, b, tie, {a} or {b}.")
    uses_names, uses_seats = (name & ~seat).any(), (seat & ~name & (by_seat != 0.5)).any()
    if (clash := seat & name & (by_seat != by_name)).any() and uses_names == uses_seats:
        _refuse(sheet, clash, "the winner {winner} could be a seat or a model's name. Write model_a or model_b.")
    return np.where(name & (uses_names | ~seat), by_name, by_seat)
