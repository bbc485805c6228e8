"""report.html: one file, with no script and nothing from the network."""
