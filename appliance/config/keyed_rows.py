"""Reads tables whose rows name their own columns: JSON Lines, a JSON list, or a list of tables in TOML."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from appliance.config.columns import BATCH_ROWS, Batch, Layout
from appliance.core.documents import did_you_mean, lines_of_entries, open_text, parse_toml, read_text
from appliance.core.errors import InputError


def json_batches(path: Path, layout: Layout, *, is_list: bool) -> Iterator[Batch]:
    with open_text(path) as file:
        if is_list:
            yield from _batches(path, layout, "entry", enumerate(_parsed(file.read(), path, 1), 1))
        else:
            entries = ((n, _parsed(line.rstrip(), path, n)) for n, line in enumerate(file, 1) if line.strip())
            yield from _batches(path, layout, "line", entries)


def toml_batches(path: Path, layout: Layout) -> Iterator[Batch]:
    """Reads a list of any name, so that one file serves as prompts, questions and tasks."""
    document = parse_toml(text := read_text(path), path)
    match list(document.items()):
        case [(name, list(entries))]:
            lines = lines_of_entries(name, text)
            unit, numbers = ("line", lines) if len(lines) == len(entries) else ("entry", range(1, len(entries) + 1))
            return _batches(path, layout, unit, zip(numbers, entries, strict=True), typed_by_hand=True)
    raise InputError(
        f"{path} must hold one list of tables and nothing else, but it has: {', '.join(document) or 'nothing'}. "
        f"Head each entry with the same name in double brackets, such as [[{layout.needed[0]}s]]."
    )


def _parsed(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_with_distinct_keys)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1}: it is not valid JSON ({error.msg}, at column "
            f'{error.colno}). Write each row as one object on one line: {{"key": "text"}}'
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, line {first_line}: {error}. Mend that row.") from error


def _with_distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return values


def _batches(
    path: Path, layout: Layout, unit: str, entries: Iterable[tuple[int, Any]], *, typed_by_hand: bool = False
) -> Iterator[Batch]:
    # Most rows have the same keys, so each set of them is looked at once.
    known: dict[tuple[str, ...], tuple[dict[str, str], list[str]]] = {}
    remaining = iter(entries)
    while some := list(islice(remaining, BATCH_ROWS)):
        columns: dict[str, list[str]] = {name: [] for name in layout.columns}
        for number, entry in some:
            where = f"{path}, {unit} {number}"
            if not isinstance(entry, dict):
                raise InputError(f"{where}: a row needs the keys {', '.join(layout.needed)}. It is {entry!r:.80}.")
            if (keys := tuple(entry)) not in known:
                known[keys] = _sort_keys(keys, layout, where, typed_by_hand)
            used, unusable = known[keys]
            if filled := next((key for key in unusable if entry[key] not in (None, "", [], {})), None):
                raise layout.unusable(filled, where)
            for name, cells in columns.items():
                cells.append(_as_text(entry[used[name]], name, layout, where) if name in used else "")
        yield Batch(unit, [number for number, _ in some], columns)


def _sort_keys(
    keys: tuple[str, ...], layout: Layout, where: str, typed_by_hand: bool
) -> tuple[dict[str, str], list[str]]:
    """Returns the key of each column, and the keys that must be empty."""
    used = {name: keys[place] for name, place in layout.places(keys, where).items()}
    unusable = [key for key in keys if key not in used.values() and not layout.may_ignore(key)]
    if unusable and typed_by_hand:
        hint = did_you_mean(unusable[0], layout.columns) or f" Known here: {', '.join(layout.columns)}."
        raise InputError(f"{where}: unknown key `{unusable[0]}`.{hint}")
    if keys and (missing := [name for name in layout.needed if name not in used]):
        raise InputError(f"{where}: `{missing[0]}` is missing. The row has: {', '.join(keys):.200}. Add or rename it.")
    return used, unusable


def _as_text(value: Any, name: str, layout: Layout, where: str) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if not isinstance(value, list | dict):
        return str(value).lower() if isinstance(value, bool) else str(value)
    if name not in layout.structured:
        raise InputError(f"{where}: `{name}` must be one text, not a list or an object. It is {value!r:.80}.")
    return json.dumps(value, ensure_ascii=False, default=str)
