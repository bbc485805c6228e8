"""A repository's quants and their shapes, without downloading them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from appliance.core.errors import InputError
from appliance.gguf.companions import companion_kind
from appliance.gguf.header import read_model_headers
from appliance.gguf.labels import FalseLabel, false_label
from appliance.gguf.quants import models_by_quant, shard_names
from appliance.gguf.shape import Shape, shape_of
from appliance.store import hub
from appliance.store.catalogue import source_of
from appliance.store.fetch import check_online
from appliance.store.locate import Located, locate
from appliance.store.lock import read_lock
from appliance.store.published_headers import PublishedHeaders


@dataclass(frozen=True)
class Offer:
    quant: str
    file: str
    size_bytes: int
    shape: Shape
    false_label: FalseLabel | None = None


def offers_for(model: str, *, offline: bool) -> list[Offer]:
    """A file, a lock name or a repository. Offline, and for a model that is built here, the locked quants stand in."""
    lock = read_lock()
    if ":" in model or model.casefold() in lock or Path(model).suffix.casefold() == ".gguf" or Path(model).is_file():
        if not (found := locate(model, lock)).needs_pull:
            return [_on_disk(found)]
        return offers_of(model.rpartition(":")[0], offline=offline, quant=found.quant)
    source = source_of(model)
    stored = [
        found
        for name, entry in lock.items()
        if entry.repository == source.repository and (found := locate(name, lock)).present
    ]
    if stored and (offline or hub.hub_is_offline() or source.converter):
        models = [found for found in stored if not companion_kind(read_model_headers(found.paths))]
        return sorted(map(_on_disk, models or stored), key=lambda offer: offer.size_bytes)
    return offers_of(model, offline=offline)


def _on_disk(found: Located) -> Offer:
    size = sum(path.stat().st_size for path in found.paths if path.exists())
    headers = read_model_headers(found.paths)
    if kind := companion_kind(headers):
        raise InputError(f"{found.reference} is {kind}, not a model. Name the model that it belongs to.")
    quant = found.quant or found.paths[0].stem
    return Offer(quant, found.reference, size, shape_of(headers), false_label(headers, found.quant))


def offers_of(model: str, *, offline: bool, quant: str | None = None) -> list[Offer]:
    """Smallest first. With a `quant` that the repository has, only that one."""
    repository = source_of(model).repository
    check_online(offline, f"Looking into {repository}")
    published = _published(repository)
    whole = [
        (sum(published.listing.files[name].size for name in shard_names(first)), label, first)
        for label, firsts in models_by_quant(published.listing.files).items()
        for first in firsts
        if set(shard_names(first)) <= published.listing.files.keys()
    ]
    wanted = [each for each in whole if quant in (each[1], each[1].removeprefix("i1-"))]
    if not (offers := _models_among(wanted, published) or _models_among(whole, published)):
        raise InputError(f"{repository} has no GGUF model with a quant label. Pull or build one, and name that.")
    return offers


def _models_among(files: list[tuple[int, str, str]], published: PublishedHeaders) -> list[Offer]:
    """Takes each one's size, label and first file."""
    files = sorted(files)
    return [
        Offer(label, first, size, shape_of(headers), false_label(headers, label))
        for (size, label, first), headers in zip(files, published.headers([each[2] for each in files]), strict=True)
        if not companion_kind(headers)
    ]


@cache
def _published(repository: str) -> PublishedHeaders:
    return PublishedHeaders(hub.list_repository(repository))
