"""What a report says, apart from how it is drawn. Every text is plain text, which each format escapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from typing import Literal

from appliance.render.figures import NOT_MEASURED


class Media(Flag):
    TERMINAL = auto()
    PAGE = auto()
    MARKDOWN = auto()  # it gets posted, so it holds only the essentials
    SCREEN = TERMINAL | PAGE
    ALL = SCREEN | MARKDOWN


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    label: str = ""
    interval: tuple[float, float] | None = None  # of y


@dataclass(frozen=True)
class Plot:
    caption: str
    points: Sequence[Point]
    joined: bool = False  # by a line
    logarithmic: bool = False  # the y axis
    x_covers: Sequence[float] = ()  # values that the axis must reach besides the points', such as 0
    y_covers: Sequence[float] = ()
    limit: tuple[str, float] | None = None  # a named level of y


@dataclass(frozen=True)
class Strip:
    name: str
    value: str
    dots: Sequence[float | None] = ()
    ranges: Sequence[tuple[float, float]] = ()
    square: float | None = None  # a value to compare the dot with
    group: str = ""  # a heading over the neighbours that share it


@dataclass(frozen=True)
class Strips:
    """One row for each model, over a common axis."""

    rows: Sequence[Strip]
    covers: Sequence[float] = ()
    unit: str = ""


@dataclass(frozen=True)
class Table:
    """A heading that starts with ">" is over numbers, which align right. A table without rows is left out."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""
    media: Media = Media.ALL
    # Only the page has these:
    legend: str = ""
    charts: Sequence[Plot | Strips] = ()
    links: Sequence[str] = ()  # where each row's first cell leads

    @property
    def cells(self) -> list[list[str]]:
        """The rows as people read them."""
        return [
            [NOT_MEASURED if c is None else f"{c:,}" if type(c) is int else str(c) for c in row] for row in self.rows
        ]

    @property
    def columns(self) -> list[tuple[str, bool]]:
        """Each heading, and whether it is over numbers."""
        return [(heading.removeprefix(">"), heading.startswith(">")) for heading in self.headings]


@dataclass(frozen=True)
class Charts:
    title: str
    charts: Sequence[Plot | Strips]
    media: Media = Media.PAGE


@dataclass(frozen=True)
class Text:
    text: str
    style: Literal["", "soft", "warning"] = ""
    media: Media = Media.ALL


@dataclass(frozen=True)
class Template:
    """A part of the page that is neither table nor chart, such as the answers to each question."""

    name: str  # its path within the package
    values: Mapping[str, object]
    media: Media = Media.PAGE


Block = Table | Charts | Text | Template


@dataclass(frozen=True)
class Finding:
    """The answer. It opens the page and the Markdown, and comes last on a terminal, which leaves the eye there."""

    headline: str
    evidence: Sequence[str] = ()
    command: str | None = None
    note: str = ""
    media: Media = Media.ALL


@dataclass(frozen=True)
class View:
    title: str
    blocks: Sequence[Block]
    subtitle: str = ""
    finding: Finding | None = None
    alerts: Sequence[str] = ()  # warnings that come before all else
    warnings: Sequence[str] = ()
    decision: Finding | None = None  # the first thing after the alerts, in every format

    def shown_on(self, medium: Media) -> "View":
        blocks = [
            each for each in self.blocks if medium in each.media and not (isinstance(each, Table) and not each.rows)
        ]
        return replace(
            self, blocks=blocks, finding=self.finding if self.finding and medium in self.finding.media else None
        )
