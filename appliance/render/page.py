"""A view as one HTML file, with no script and nothing from the network."""

from functools import cache
from itertools import chain

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from appliance.core.wording import counted, printable
from appliance.render.blocks import Media, Plot, Strips, Template, View
from appliance.render.figures import figure
from appliance.render.scales import Scale, linear, logarithmic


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
