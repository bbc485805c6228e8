"""Describes models for `list` and `inspect`, and for the commands that show what they have locked."""

from dataclasses import dataclass, replace
from pathlib import Path

from appliance.core.errors import InputError
from appliance.core.progress import ByteProgress
from appliance.gguf.compare import compare
from appliance.gguf.contents import Contents, contents_of
from appliance.gguf.header import headers_if_readable
from appliance.gguf.identity import companion_kind
from appliance.gguf.labels import FalseLabel, false_label
from appliance.store.hashing import sha256_of
from appliance.store.locate import Located, locate, pull_command
from appliance.store.lock import Entry, read_lock


@dataclass(frozen=True)
class LockedModel:
    name: str
    repository: str | None
    commit: str | None
    families: list[str]
    built: bool
    present: bool
    size_bytes: int | None  # size and hashes are unknown for a file that has yet to be built
    sha256: list[str]
    paths: list[Path]
    false_label: FalseLabel | None
    companion: str | None


@dataclass(frozen=True)
class ModelList:
    models: list[LockedModel]


def list_locked() -> ModelList:
    return ModelList([describe(name, entry) for name, entry in read_lock().items()])


def describe(name: str, entry: Entry) -> LockedModel:
    found = locate(name, {name: entry})
    known = found.present or not entry.recipe
    sizes = [path.stat().st_size for path in found.paths] if found.present else [file.size for file in entry.files]
    headers = headers_if_readable(found.paths)
    return LockedModel(
        name=name,
        repository=entry.repository,
        commit=entry.commit,
        families=entry.family,
        built=entry.recipe is not None,
        present=found.present,
        size_bytes=sum(sizes) if known else None,
        sha256=[str(file.sha256) for file in found.files] if known else [],
        paths=found.paths if found.present else [],
        false_label=false_label(headers, found.quant),
        companion=companion_kind(headers),
    )


def inspect_model(model: str, against: str | None, progress: ByteProgress) -> Contents:
    found = _on_disk(model)
    contents = contents_of(model, found.paths, found.families, found.quant)
    if not against:
        return contents
    return replace(contents, against=compare(found.paths, against, _on_disk(against).paths, sha256_of, progress))


def _on_disk(reference: str) -> Located:
    if (found := locate(reference, read_lock())).needs_pull:
        raise InputError(f"{reference} is not in the store. Run: {pull_command(reference)}")
    return found
