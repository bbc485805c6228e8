"""The names in a run folder."""

from pathlib import Path

RUNS = Path("runs")
RECORD, RESULT, PAGE, SUMMARY, DIGEST = "record.sqlite", "result.json", "report.html", "summary.md", "digest.json"
DERIVED = (RESULT, PAGE, SUMMARY, DIGEST)  # from the record, once it is finished
