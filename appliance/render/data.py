"""Results for programs and spreadsheets: JSON and CSV."""

import csv
import io
import json
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

from appliance.render.blocks import Table

# Marks a field that JSON leaves out, such as one that names a folder of the user's: results get posted.
PRIVATE = {"private": True}


def as_json(document: object) -> str:
    return json.dumps(document, indent=1, allow_nan=False, default=_as_plain_data) + "\n"


def _as_plain_data(value: Any) -> object:
    if isinstance(value, Path):
        return str(value)
    private = _private_fields(value.__class__)
    return {name: each for name, each in vars(value).items() if name not in private} if private else vars(value)


@cache
def _private_fields(kind: Any) -> set[str]:
    return {each.name for each in fields(kind) if each.metadata == PRIVATE}


def as_csv(table: Table) -> str:
    rows = [name for name, _ in table.columns], *table.rows
    csv.writer(text := io.StringIO()).writerows(map(_as_cell, row) for row in rows)
    return text.getvalue()


def _as_cell(value: object) -> object:
    """A spreadsheet would run text that starts as a formula does."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
