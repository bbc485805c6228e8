"""The columns of one kind of table, and how they are found among a file's headings."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from appliance.core.documents import MAX_DOCUMENT_BYTES, did_you_mean
from appliance.core.errors import InputError

INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00\u200b\ufeff]")
BATCH_ROWS = 500
# Such columns are refused, since ignoring one would include rows that the user meant to leave out.
ROW_FILTERS = ("skip", "exclude", "excluded", "ignore", "include", "enabled", "disabled")

Cells = dict[str, str]


@dataclass(frozen=True)
class Layout:
    """A table's schema. Headings are compared by their `letters`, and a leading # marks a column to ignore."""

    columns: Mapping[str, tuple[str, ...]]  # each with its aliases
    needed: tuple[str, ...]
    stand_ins: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # aliases of last resort
    prose: Collection[str] = ()  # columns whose cells may hold any lines at all
    structured: Collection[str] = ()  # columns that may hold a list or an object, which is then given as JSON
    refused: Collection[str] = ()  # headings of columns that would change the result, and cannot be used
    harmless: Collection[str] | None = None  # the other headings that may be ignored; None: all of them
    is_row: Callable[[Cells], bool] | None = None  # tells a row from a line of prose
    most_bytes: int = MAX_DOCUMENT_BYTES

    def column_of(self, heading: str) -> str | None:
        plain = letters(heading)
        return next((name for name, others in self.columns.items() if plain in (name, *others)), None)

    def places(self, headings: Sequence[str], where: str) -> dict[str, int]:
        found: dict[str, int] = {}
        for place, heading in enumerate(headings):
            if (name := self.column_of(heading)) and found.setdefault(name, place) != place:
                raise InputError(
                    f"{where}: two columns mean `{name}`: `{visible(headings[found[name]])}` and `{visible(heading)}`. "
                    "Put a # before the name of the one to ignore."
                )
        plain = [letters(heading) for heading in headings]
        for name, others in self.stand_ins.items():
            if name not in found and (other := next((each for each in others if each in plain), None)):
                found[name] = plain.index(other)
        return found

    def may_ignore(self, heading: str) -> bool:
        plain = letters(heading)
        return plain.startswith("#") or (
            plain not in self.refused and (self.harmless is None or plain in self.harmless)
        )

    def unusable(self, heading: str, where: str) -> InputError:
        name = visible(heading)[:80]
        hint = did_you_mean(name, self.columns) or f" The columns are: {', '.join(self.columns)}."
        return InputError(
            f"{where}: the column `{name}` is unknown, and leaving it out might change the result.{hint} "
            f"To ignore it, call it `#{name}`."
        )


@dataclass(frozen=True)
class Batch:
    """Rows stored by column, so that a million of them need no object each."""

    unit: str  # "line", or "entry" where lines cannot be told
    numbers: Sequence[int]
    columns: Mapping[str, Iterable[str]]  # those that the file has; cells may have space around them
    tidy: Callable[[str], str] = str.strip  # cleans a cell


def visible(text: str) -> str:
    """Removes invisible characters and extra spaces, so that names that look the same are equal."""
    return " ".join(INVISIBLE.sub("", text).split())


def letters(text: str) -> str:
    return re.sub(r"[\s_()-]+", "", visible(text).casefold())
