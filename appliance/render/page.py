"""A view as one HTML file, with no script and nothing from the network."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import chain

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from appliance.core.wording import counted, printable
from appliance.render.blocks import Media, Plot, Strips, Template, View
from appliance.render.figures import figure


@dataclass(frozen=True)
class Scale:
    """Maps values onto a chart, as percentages of its width or height."""

    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    def __call__(self, value: float) -> float:
        if self.logarithmic:
            return round(100 * math.log(max(value, self.low) / self.low) / math.log(self.high / self.low), 2)
        return round(100 * (value - self.low) / (self.high - self.low), 2)


def linear(values: Iterable[float | None]) -> Scale:
    """From a round number to a round number."""
    known = [value for value in values if value is not None] or [0]
    least, most = min(known), max(known)
    rough = ((most - least) or abs(most) or 1) / 4
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(least / step)
    last = max(math.ceil(most / step), first + 1)
    return Scale(first * step, last * step, [round(number * step, 10) for number in range(first, last + 1)])


def logarithmic(values: Iterable[float]) -> Scale:
    """Over whole powers of ten; anything under a ten-thousandth sits on the floor."""
    powers = [math.log10(max(value, 1e-4)) for value in values]
    first = math.floor(min(powers))
    last = max(math.ceil(max(powers)), first + 1)
    return Scale(10.0**first, 10.0**last, [10.0**power for power in range(first, last + 1)], logarithmic=True)


def for_page(view: View) -> str:
    return _environment().get_template("render/page.html").render(view=view.shown_on(Media.PAGE))


def _filled(block: Template) -> Markup:
    return Markup(_environment().get_template(block.name).render(block.values))


def _plot_scales(plot: Plot) -> tuple[Scale, Scale]:
    heights = [value for point in plot.points for value in (point.y, *(point.interval or ()))]
    heights += [*plot.y_covers, *(plot.limit[1:] if plot.limit else ())]
    return linear([*plot.x_covers, *(point.x for point in plot.points)]), (logarithmic if plot.logarithmic else linear)(
        heights
    )


def _strips_scale(strips: Strips) -> Scale:
    return linear([*strips.covers, *(value for row in strips.rows for value in (*row.dots, *chain(*row.ranges)))])


@cache
def _environment() -> Environment:
    made = Environment(
        loader=PackageLoader("appliance", ""),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters.update(figure=figure, counted=counted)
    made.tests.update(a=lambda block, kind: type(block).__name__ == kind)
    made.globals.update(fill=_filled, plot_scales=_plot_scales, strips_scale=_strips_scale)
    return made
