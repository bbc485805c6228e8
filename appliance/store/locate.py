"""Finds what a MODEL stands for: a lock name, a name that is yet to be pulled, or a .gguf path."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from appliance.core.documents import did_you_mean, path_from
from appliance.core.errors import InputError
from appliance.core.families import families_in
from appliance.gguf.quants import quant_of, shard_names
from appliance.store.catalogue import source_of
from appliance.store.layout import StoredFile, ggufs_of
from appliance.store.lock import Entry


@dataclass(frozen=True)
class Located:
    """A model's files, and what its name says about it."""

    reference: str
    files: list[StoredFile]  # empty for a name that is not locked
    families: tuple[str, ...]  # as far as they are known without the header
    quant: str | None
    pinned: bool  # False for a plain path

    @property
    def present(self) -> bool:
        return bool(self.files) and all(file.present for file in self.files)

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]

    @property
    def needs_pull(self) -> bool:
        return self.pinned and not self.present


def pull_command(name: str) -> str:
    model, colon, quant = name.rpartition(":")
    return shlex.join(["appliance", "pull", *([model, "--quant", quant] if colon else [name])])


def locate(reference: str, lock: dict[str, Entry], folder: Path = Path()) -> Located:
    """A relative path is resolved against `folder`."""
    name = reference.casefold()
    if entry := lock.get(name):
        label = name.rpartition(":")[2] if ":" in name else quant_of(entry.files[0].name)
        return Located(name, ggufs_of(entry), tuple(entry.family), label, pinned=True)
    path = path_from(folder, reference)
    if name.endswith(".gguf") or os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises on a long name)
        shards = [path.with_name(shard) for shard in shard_names(path.name)]
        return Located(reference, [StoredFile(shard) for shard in shards], (), quant_of(path.name), pinned=False)
    model, colon, quant = reference.rpartition(":")
    if not (colon and model and quant):
        raise InputError(
            f"{reference} is neither a lock name such as qwen-27b:q4_k_m nor a .gguf path.{did_you_mean(name, lock)}"
        )
    source = source_of(model)
    families = tuple(source.families) or families_in(source.repository.partition("/")[2])
    return Located(reference, [], families, quant.casefold(), pinned=True)
