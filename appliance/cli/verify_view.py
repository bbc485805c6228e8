"""What `verify` found, a line a file. A match means the same bytes, and says nothing about what they do."""

from typing import Any

_SENTENCES = {
    "missing": "there is no readable file at {path}",
    "unknown": "these bytes are not in {against}\n    SHA256 {sha256}",
    "mismatch": "other bytes than {against}\n    expected SHA256 {expected}\n    found    SHA256 {sha256}",
    "mislabelled": "same bytes as {against}\n    SHA256 {sha256}",
    "ok": "same bytes as {against}\n    SHA256 {sha256}",
}


def finding_lines(document: dict[str, Any]) -> str:
    lines = [f"{row['name']}: {row['false_label'].sentence}" for row in document["files"] if row["false_label"]]
    for row in document["files"]:
        lines.append(f"{row['status'].upper()}  {row['name']}: {_SENTENCES[row['status']].format(**row)}")
        lines += [f"    {row['cause']}"] if row["cause"] else []
    return "\n".join(lines)
