"""One table, in each of the four formats."""

import csv
import io

from markdown_it import MarkdownIt
from rich.console import Console

from appliance.render.blocks import Media, Table, View
from appliance.render.data import as_csv
from appliance.render.markdown import for_markdown
from appliance.render.page import for_page
from appliance.render.terminal import for_terminal

TABLE = Table("Scores", ["Model", ">Score"], [("=[bold]a|b<i>", 1.5), ("c", "-")], "A note.")


def test_a_table_has_the_same_cells_in_every_format_and_its_text_stays_text():
    view = View("Title", [TABLE, Table("Empty", ["Model"], []), Table("Secret", ["Model"], [["d"]], media=Media.PAGE)])
    (console := Console(file=io.StringIO(), width=80)).print(for_terminal(view))
    terminal, page = console.file.getvalue(), for_page(view)
    posted = MarkdownIt("commonmark").enable("table").render(for_markdown(view))
    assert "=[bold]a|b<i>    1.5" in terminal and all(">=[bold]a|b&lt;i&gt;<" in each for each in (page, posted))
    assert list(csv.reader(io.StringIO(as_csv(TABLE)))) == [["Model", "Score"], ["'=[bold]a|b<i>", "1.5"], ["c", "'-"]]
    assert [("Secret" in each, "Empty" in each) for each in (terminal, posted, page)] == [(False, False)] * 2 + [
        (True, False)
    ]
