"""The templates' environment. Every value is escaped for its format."""

import re
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from appliance.core.wording import counted, printable, size_text, usd_text
from appliance.render.scales import linear, logarithmic
from appliance.render.tables import figure, with_margin


def _as_markdown_text(value: object) -> str:
    text = " ".join(printable(str(value)).split())
    # Also what forums would turn into a link, a mention or an emoji.
    text = re.sub(r"[\\`*\[\]|#~$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?=.)", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _as_page_text(value: object) -> object:
    return printable(value) if type(value) is str else value


@cache
def environment(*, html: bool) -> Environment:
    made = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=html,
        finalize=_as_page_text if html else _as_markdown_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters.update(figure=figure, size=size_text, usd=usd_text, counted=counted)
    made.globals.update(linear=linear, logarithmic=logarithmic, with_margin=with_margin)
    return made
