"""The lock's entries, for people and programs."""

from contextlib import suppress
from typing import Any

from rich.console import Group, RenderableType

from appliance.core.errors import InputError
from appliance.core.wording import size_text
from appliance.gguf.companions import companion_kind
from appliance.gguf.header import Header, read_model_headers
from appliance.gguf.labels import false_label
from appliance.render.figures import NOT_MEASURED
from appliance.render.tables import table
from appliance.render.terminal import plain
from appliance.store.layout import ggufs_of
from appliance.store.locate import locate
from appliance.store.lock import Entry


def entry_rows(entries: dict[str, Entry]) -> list[dict[str, Any]]:
    rows = []
    for name, entry in entries.items():
        files = ggufs_of(entry)
        present = all(file.present for file in files)
        known = present or not entry.recipe
        size = sum(f.path.stat().st_size for f in files) if present else sum(f.size for f in entry.files)
        headers: list[Header] = []
        with suppress(InputError, OSError):  # `verify` says what is wrong with such a file
            headers = read_model_headers([file.path for file in files])
        rows.append(
            {
                "name": name,
                "repository": entry.repository,
                "commit": entry.commit,
                "families": entry.family,
                "built": entry.recipe is not None,
                "present": present,
                "size_bytes": size if known else None,
                "sha256": [file.sha256 for file in files] if known else [],
                "paths": [str(file.path) for file in files] if present else [],
                "false_label": false_label(headers, locate(name, entries).quant),
                "companion": companion_kind(headers) if headers else None,
            }
        )
    return rows


def entries_table(document: dict[str, Any]) -> RenderableType:
    if not document["models"]:
        return plain("Nothing is locked in this folder. Start with: appliance pull qwen-27b --quant q4_k_m")
    warnings = [f"{row['name']}: {row['false_label'].sentence}" for row in document["models"] if row["false_label"]]
    warnings += [f"{row['name']} is {row['companion']}, not a model." for row in document["models"] if row["companion"]]
    entries = table(
        ["Name", "Family", ">Size", "SHA256", "In store"],
        (
            (
                row["name"],
                ", ".join(row["families"]),
                size_text(row["size_bytes"]) if row["size_bytes"] else NOT_MEASURED,
                row["sha256"][0][:12] if row["sha256"] else NOT_MEASURED,
                "yes" if row["present"] else "no",
            )
            for row in document["models"]
        ),
    )
    return Group(*map(plain, warnings), entries)


def pin_change(name: str, before: Entry, after: Entry) -> str:
    lines = [f"{name} moved from commit {before.commit} to {after.commit}."]
    if before.hashes == after.hashes:
        return f"{lines[0]} The bytes are the same."
    for sign, entry, other in (("-", before, after), ("+", after, before)):
        changed = [file for file in entry.files if file.sha256 not in other.hashes]
        lines += [f"  {sign} {file.sha256}  {file.name} ({size_text(file.size)})" for file in changed]
    return "\n".join(lines)
