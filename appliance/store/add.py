"""Locks files that are on this machine already. They stay in place, and the store gets a symbolic link."""

from dataclasses import dataclass, replace
from pathlib import Path

from appliance.core.errors import ApplianceError, InputError
from appliance.core.progress import ByteProgress
from appliance.gguf.header import Header, read_model_headers
from appliance.gguf.identity import companion_kind, families_of
from appliance.gguf.labels import false_label, stated_quant
from appliance.gguf.quants import quant_of, shard_names, stem_of
from appliance.store.describe import LockedModel, ModelList, describe
from appliance.store.hashing import sha256_of
from appliance.store.layout import downloads_of, link
from appliance.store.lock import Entry, HashSource, LockedFile, check_name_is_free, pin, read_lock
from appliance.store.scan import Found, scan


@dataclass(frozen=True)
class Scanned(ModelList):
    skipped: list[str]  # the name of each model that could not be locked, and why


def add_file(path: Path, name: str | None, sha256: str | None, progress: ByteProgress) -> ModelList:
    files = {shard: path.with_name(shard) for shard in shard_names(path.name)}
    if name is None:
        name = _name_for(path, read_model_headers(list(files.values())))
    if not name.strip() or not name.isprintable() or name.casefold().endswith(".gguf"):
        raise InputError(f"{name!r} cannot be a lock name. Choose a --name such as my-model:q4_k_m.")
    found = Found(name.strip().casefold(), files, expected={path.name: sha256} if sha256 else {})
    return ModelList([_add(found, progress, "user")])


def _name_for(path: Path, headers: list[Header]) -> str:
    if kind := companion_kind(headers):
        raise InputError(f"{path} is {kind}, not a model. To lock it all the same, give it a --name.")
    stated = stated_quant(headers[0])
    falsehood = false_label(headers, stated)
    return f"{stem_of(path.name)}:{quant_of(path.name) or (falsehood.true_label if falsehood else stated) or 'local'}"


def add_scanned(progress: ByteProgress) -> Scanned:
    seen, models, skipped = set(), {}, []
    for found in scan():
        if found.name in seen:
            found = replace(found, name=f"{found.name}@{(found.commit or 'other')[:8]}")
        seen.add(found.name)
        try:
            if kind := companion_kind(read_model_headers(list(found.files.values()))):
                raise InputError(f"it is {kind}, not a model.")
            models[found.name] = _add(found, progress, "hub" if found.commit else "first-use")
        except (ApplianceError, OSError) as error:
            skipped.append(f"{found.name}: {error}")
    return Scanned(list(models.values()), skipped)


def _add(found: Found, progress: ByteProgress, hash_source: HashSource) -> LockedModel:
    lock, paths, expected = read_lock(), list(found.files.values()), found.expected
    header, *_ = read_model_headers(paths)
    files = []
    for (name, path), sha256 in zip(found.files.items(), sha256_of(paths, progress), strict=True):
        if expected.get(name, sha256) != sha256:
            raise ApplianceError(
                f"{path} has other bytes than it should.\n  expected SHA256 {expected[name]}\n"
                f"  found    SHA256 {sha256}\nIt was not locked. Download it again."
            )
        source = hash_source if name in expected else "first-use"
        if not name.isprintable() or "\\" in name:
            raise InputError(f"{name!r} cannot stand in a lock. Rename the file.")
        files.append(LockedFile(name=name, size=path.stat().st_size, sha256=sha256, sha256_from=source))
    family = families_of(header, found.name.rpartition("/")[2], files[0].name)
    entry = Entry(repository=found.repository, commit=found.commit, family=list(family), files=files)
    check_name_is_free(found.name, entry, lock)
    # A name that is locked already keeps its entry, and only gets its files back.
    for path, stored in zip(paths, downloads_of(lock.get(found.name, entry).files), strict=True):
        if not stored.is_intact(progress):
            link(path, stored.path)
    return describe(found.name, pin(found.name, entry))
