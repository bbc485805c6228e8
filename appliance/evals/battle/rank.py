"""`appliance rank`: the battle's statistics for duels from any table."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from appliance.config.columns import ROW_FILTERS, Cells, Layout, letters, visible
from appliance.config.rows import all_rows, read_batches
from appliance.core.errors import InputError
from appliance.core.wording import counted
from appliance.evals.battle.gaps import gap_sentences, winner_of
from appliance.evals.battle.settings import VERSIONS, Method
from appliance.render.blocks import Table, Text, View
from appliance.render.figures import with_margin
from appliance.stats.duels import Duels
from appliance.stats.ranking import Pair, Strength, pairs_in, standing_of, strengths_in

MAX_BYTES = 2**30
MAX_MODELS = 1000
_SHARES = {"a": 1.0, "modela": 1.0, "b": 0.0, "modelb": 0.0, "tie": 0.5, "draw": 0.5, "tiebothbad": 0.5, "bothbad": 0.5}

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class DuelFile:
    names: list[str]
    a: Indices
    b: Indices
    share: NDArray[np.float64]  # of a
    question: Indices | None


def _is_a_duel(cells: Cells) -> bool:
    a, b, winner = (letters(cells[name]) for name in ("a", "b", "winner"))
    return bool(a and b) and (winner in _SHARES or winner in (a, b))


_TABLE = Layout(
    columns={"a": ("modela",), "b": ("modelb",), "winner": (), "question": ()},
    needed=("a", "b", "winner"),
    # Duels on one question share their answers, so missing this column would give gaps that are not there.
    stand_ins={"question": ("questionid", "qid", "promptid", "taskid", "prompt", "instruction", "task")},
    refused=(*ROW_FILTERS, "weight", "weights", "sampleweight", "count", "counts", "times", "frequency", "freq"),
    is_row=_is_a_duel,
    most_bytes=MAX_BYTES,
)


def read_duel_file(path: Path) -> DuelFile:
    texts, columns = _cells(path)
    a_cells, b_cells, winner_cells = columns["a"], columns["b"], columns["winner"]
    question_cells = [cells for name, cells in columns.items() if name == "question" and cells.any()]
    # Each distinct text is looked at once, and the rest is arrays.
    folded = [unicodedata.normalize("NFKC", visible(text)).casefold() for text in texts]
    identity = _numbered(folded)
    a, b, winner, empty = identity[a_cells], identity[b_cells], identity[winner_cells], identity[0]
    filled = (a != empty) | (b != empty) | (winner != empty)
    if not filled.any():
        raise InputError(f"{path} holds no duels. Add a row for each.")
    for wrong, problem in (
        ((a == empty) | (b == empty), "a model's name is missing."),
        (a == b, "{a} duels itself. Remove the row."),
        *(
            (identity[cells] == empty, "the question is empty. Fill it in, or remove the column.")
            for cells in question_cells
        ),
    ):
        if (wrong & filled).any():
            _refuse(path, wrong & filled, problem)
    share = _shares(
        path,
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


def _refuse(path: Path, wrong: NDArray[np.bool_], problem: str) -> NoReturn:
    """`problem` may name the first wrong row's {a}, {b} and {winner}."""
    row = next(islice(all_rows(path, _TABLE), int(wrong.argmax()), None))
    raise row.fault(problem.format(**{name: repr(cell[:80]) for name, cell in row.cells.items()}))


def _numbered(keys: Sequence[str]) -> Indices:
    numbers: dict[str, int] = defaultdict(count().__next__)
    return np.fromiter(map(numbers.__getitem__, keys), np.intp, len(keys))


def _per_text(value_of: Callable[[str], float], texts: list[str], cells: Indices) -> NDArray[np.float64]:
    values, used = np.zeros(len(texts)), np.flatnonzero(np.bincount(cells))
    values[used] = [value_of(texts[cell]) for cell in used]
    return values[cells]


def _cells(path: Path) -> tuple[list[str], dict[str, Indices]]:
    """Every distinct text, with "" first, and for each column the number of each row's text."""
    numbers: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
    columns: dict[str, list[int]] = {name: [] for name in _TABLE.columns}
    for batch in read_batches(path, _TABLE):
        for name, cells in batch.columns.items():
            columns[name] += map(numbers.__getitem__, cells)
    return list(numbers), {name: np.array(cells, np.intp) for name, cells in columns.items()}


def _shares(
    path: Path, filled: NDArray[np.bool_], by_seat: NDArray[np.float64], by_name: NDArray[np.float64]
) -> NDArray[np.float64]:
    """A winner is a seat or a name. Where models are called "a" or "b", the other rows must show which is meant."""
    seat, name = filled & ~np.isnan(by_seat), filled & ~np.isnan(by_name)
    if (unknown := filled & ~seat & ~name).any():
        _refuse(path, unknown, "the winner {winner} is unknown. Write a, b, tie, {a} or {b}.")
    uses_names, uses_seats = (name & ~seat).any(), (seat & ~name & (by_seat != 0.5)).any()
    if (clash := seat & name & (by_seat != by_name)).any() and uses_names == uses_seats:
        _refuse(path, clash, "the winner {winner} could be a seat or a model's name. Write model_a or model_b.")
    return np.where(name & (uses_names | ~seat), by_name, by_seat)


@dataclass(frozen=True)
class DuelRanking:
    kind: str
    method: Method
    duels: int
    clustered: bool
    winner: str | None
    conclusion: list[str]
    ranking: list[Strength]
    pairs: list[Pair]


def rank_duels(file: DuelFile, method: Method) -> DuelRanking:
    version = VERSIONS[method]
    standing = standing_of(
        Duels(len(file.names), file.a, file.b, file.share, file.question), clustered=version.clustered
    )
    order = sorted(range(len(file.names)), key=lambda i: (-round(float(standing.strengths[i]), 9), file.names[i]))
    strengths, pairs = strengths_in(standing, file.names, order), pairs_in(standing, file.names, order)
    clustered = version.clustered and file.question is not None
    conclusion = [
        *gap_sentences(strengths, pairs, version, "questions" if clustered else "duels each"),
        *version.caveats,
    ]
    if version.clustered and not clustered:
        conclusion.append("There is no question column, so the duels count as independent.")
    return DuelRanking(
        "rank", method, len(file.a), clustered, winner_of(strengths, pairs), conclusion, strengths, pairs
    )


def rank_view(result: DuelRanking) -> View:
    rows = [
        (place, row.model, with_margin(row.strength, row.strength_interval, "+.2f"), row.group)
        for place, row in enumerate(result.ranking, 1)
    ]
    title = f"Method {result.method}: {counted(len(rows), 'model')}, {counted(result.duels, 'duel')}"
    return View(title, [Table("", [">#", "Model", ">Strength", ">Bracket"], rows), *map(Text, result.conclusion)])
