"""A view as Markdown, for a forum or a model card."""

import re
from collections.abc import Iterable, Iterator

from appliance.core.wording import printable
from appliance.render.blocks import Media, Table, Text, View


def for_markdown(view: View) -> str:
    return "\n\n".join(filter(None, _paragraphs(view.shown_on(Media.MARKDOWN)))) + "\n"


def _paragraphs(view: View) -> Iterator[str]:
    yield f"## {_escaped(view.title[:300])}"
    yield from (f"**{_escaped(line)}**" for line in view.alerts)
    for finding in filter(None, (view.decision, view.finding)):
        yield from (f"**{_escaped(finding.headline)}**", _listed(finding.evidence), _escaped(finding.note))
    yield _listed(f"Warning: {line}" for line in view.warnings)
    for block in view.blocks:
        if isinstance(block, Table):
            yield from (block.title and f"### {_escaped(block.title)}", _table(block), _escaped(block.note))
        elif isinstance(block, Text):
            yield _escaped(block.text)


def _listed(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_escaped(line)}" for line in lines)


def _table(table: Table) -> str:
    heading, *rows = (
        f"| {' | '.join(map(_escaped, row))} |" for row in ([name for name, _ in table.columns], *table.cells)
    )
    return "\n".join([heading, f"|{'|'.join('--:' if numeric else '---' for _, numeric in table.columns)}|", *rows])


def _escaped(value: object) -> str:
    text = " ".join(printable(str(value)).split())
    # Also what forums would turn into a link, a mention or an emoji.
    text = re.sub(r"[\\`*\[\]|#~$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?=.)", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
