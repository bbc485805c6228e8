"""Finds what a MODEL stands for: a lock name, a name that is yet to be pulled, or a .gguf path."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from appliance.core.documents import did_you_mean
from appliance.core.errors import InputError
from appliance.core.families import families_in
from appliance.store.catalogue import source_of
from appliance.store.layout import StoredFile, ggufs_of
from appliance.store.lock import Entry
from appliance.store.quants import quant_of, shard_names


@dataclass(frozen=True)
class Located:
    reference: str
    files: list[StoredFile]  # empty for a name that is not locked
    families: tuple[str, ...]  # as far as they are known without the header
    quant: str | None
    pinned: bool

    @property
    def present(self) -> bool:
        return bool(self.files) and all(file.present for file in self.files)


def is_path(reference: str) -> bool:
    return reference.casefold().endswith(".gguf")


def pull_command(name: str) -> str:
    model, _, quant = name.rpartition(":")
    return f"appliance pull {shlex.quote(model)} --quant {shlex.quote(quant)}"


def locate(reference: str, lock: dict[str, Entry], folder: Path = Path()) -> Located:
    """A relative path counts from `folder`."""
    name = reference.casefold()
    if entry := lock.get(name):
        return Located(name, ggufs_of(entry), tuple(entry.family), name.rpartition(":")[2], pinned=True)
    if is_path(reference):
        path = folder / Path(reference).expanduser()
        shards = [path.with_name(shard) for shard in shard_names(path.name)]
        if missing := [shard for shard in shards if not shard.is_file()]:
            raise InputError(
                f"There is no file {missing[0]}. Check the path{', and get all shards' * (len(shards) > 1)}."
            )
        return Located(reference, [StoredFile(shard) for shard in shards], (), quant_of(path.name), pinned=False)
    model, colon, quant = reference.rpartition(":")
    if not (colon and model and quant):
        raise InputError(
            f"{reference} is neither a lock name such as qwen-27b:q4_k_m nor a .gguf path.{did_you_mean(name, lock)}"
        )
    source = source_of(model)
    families = tuple(source.family) or families_in(source.repository.partition("/")[2])
    return Located(reference, [], families, quant.casefold(), pinned=True)
