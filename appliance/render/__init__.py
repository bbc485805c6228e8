"""One description of a table or chart, for the terminal, HTML, Markdown and CSV."""
