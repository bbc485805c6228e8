"""Reads the files that users write, and explains what is wrong with them."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TextIO, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from appliance.core.errors import InputError

MAX_MODELS = 64
MAX_QUESTIONS = 1000

Text = Annotated[str, Field(min_length=1, max_length=100_000)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Tokens = Annotated[int, Field(ge=1, le=1_000_000)]
AnyCase = BeforeValidator(lambda value: value.strip().casefold() if isinstance(value, str) else value)
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)


MAX_DOCUMENT_BYTES = 8 * 2**20


class TomlTable(BaseModel):
    """A TOML table. It is strict, so that `true` is never a 1 and "no" never a true."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, str_strip_whitespace=True)


T = TypeVar("T", bound=TomlTable)


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline=newline) as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from error


def read_text(path: Path) -> str:
    with open_text(path) as file:
        text = file.read(MAX_DOCUMENT_BYTES + 1)
        if "\0" in text:
            raise UnicodeError  # UTF-16 without a byte order mark
    if len(text) > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_DOCUMENT_BYTES // 2**20} MiB.")
    return text


def path_from(folder: Path, named: str) -> Path:
    """Resolves a path that a user wrote in a file within `folder`."""
    return folder / os.path.expanduser(named)  # noqa: PTH111  # pathlib raises on an unknown user


def read_table(kind: type[T], path: Path) -> T:
    text = read_text(path)
    return validate(kind, parse_toml(text, path), path, text)


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), path)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        if "\n<<<<<<< " in f"\n{text}":
            remedy = "It holds merge markers (<<<<<<<): finish the merge."
        elif "“" in text or "„" in text:
            remedy = 'Text needs straight quotes ("), not typographic ones.'
        elif "\N{NO-BREAK SPACE}" in text:
            remedy = "It holds no-break spaces, as pasted from a web page: replace them with plain ones."
        else:
            remedy = 'Write each setting as key = value, with text in quotes: key = "text".'
        raise InputError(f"{path} is not valid TOML: {error}. {remedy}") from error


def validate(kind: type[T], data: Any, path: Path | str, text: str = "") -> T:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and the misspelling is the cause.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise InputError(f"{path}{_line_of(first['loc'], text)}: {_explain(first, kind)}") from error


def _line_of(location: tuple[int | str, ...], text: str) -> str:
    match location:
        case (str(key), int(entry), *_) if entry < len(lines := lines_of_entries(key, text)):
            return f", line {lines[entry]}"
    return ""


def lines_of_entries(key: str, text: str) -> list[int]:
    """Returns the line number of each heading [[key]] in a TOML text."""
    heading = re.compile(rf"[ \t]*\[\[ *{re.escape(key)} *\]\]")
    return [number for number, line in enumerate(text.split("\n"), 1) if heading.match(line)]


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(typed.casefold(), list(known), n=1)
    return f" Did you mean `{nearest[0]}`?" if nearest else ""


def _explain(details: ErrorDetails, root: type[TomlTable]) -> str:
    keys = [part for part in details["loc"] if isinstance(part, str) and not part.startswith("<")]
    entry = next((f" (entry {part + 1})" for part in details["loc"] if isinstance(part, int)), "")
    where = f"`{'.'.join(keys)}`{entry}"
    match details["type"]:
        case "extra_forbidden":
            return f"unknown key {where}.{_suggest(keys, root)}"
        case "missing":
            return f"{where} is missing. Add it."
        case "value_error":
            return f"{where}: {details['ctx']['error']}" if keys else str(details["ctx"]["error"])
        case "model_type":
            return f"{where if keys else 'it'} must be a table of keys, under a heading in square brackets."
        case "list_type" if isinstance(details["input"], dict):
            return f"{where} is a list of tables. Head each with [[{keys[-1]}]], in double brackets."
    rule = details["msg"].removeprefix("Input ").removeprefix("String ").removeprefix("List ")
    return f"{where} {rule.replace(' after validation', '')}. It is {details['input']!r:.80}."


def _suggest(keys: list[str], root: type[TomlTable]) -> str:
    table = root
    for key in keys[:-1]:
        table = _table_in(table.model_fields[key].annotation) or table if key in table.model_fields else table
    if table is not root and keys[-1] in root.model_fields:
        return " It belongs at the top of the file, above the first [table]."
    for name, field in root.model_fields.items():
        if (other := _table_in(field.annotation)) and keys[-1] in other.model_fields:
            return f" It belongs in the table `{name}`."
    return did_you_mean(keys[-1], table.model_fields) or f" Known here: {', '.join(table.model_fields)}."


def _table_in(annotation: Any) -> type[TomlTable] | None:
    if isinstance(annotation, type) and issubclass(annotation, TomlTable):
        return annotation
    return next(filter(None, map(_table_in, get_args(annotation))), None)
