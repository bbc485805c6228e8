"""Lists the quants that a repository offers, with their shapes, without downloading them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from appliance.core.errors import InputError
from appliance.gguf.header import read_model_headers
from appliance.gguf.identity import companion_kind
from appliance.gguf.labels import FalseLabel, false_label
from appliance.gguf.quants import models_by_quant, shard_names
from appliance.gguf.shape import Shape, shape_of
from appliance.store import hub
from appliance.store.catalogue import source_of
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
    """Takes a file, a lock name or a repository. Offline, or for a model that is built here, it lists locked quants."""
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
    if stored and (hub.is_offline(offline) or source.converter):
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
    """Lists the published quants, smallest first, or only `quant` if the repository has it."""
    repository = source_of(model).repository
    hub.check_online(offline, f"Looking into {repository}")
    published = _published(repository)
    files = published.listing.files
    labels = {
        first: label
        for label, firsts in models_by_quant(files).items()
        for first in firsts
        if set(shard_names(first)) <= files.keys()
    }
    sizes = {first: sum(files[name].size for name in shard_names(first)) for first in labels}

    def models_among(firsts: list[str]) -> list[Offer]:
        return [
            Offer(labels[first], first, sizes[first], shape_of(headers), false_label(headers, labels[first]))
            for first, headers in zip(firsts, published.headers(firsts), strict=True)
            if not companion_kind(headers)
        ]

    by_size = sorted(labels, key=sizes.__getitem__)
    wanted = [first for first in by_size if quant in (labels[first], labels[first].removeprefix("i1-"))]
    if not (offers := models_among(wanted) or models_among(by_size)):
        raise InputError(f"{repository} has no GGUF model with a quant label. Pull or build one, and name that.")
    return offers


@cache
def _published(repository: str) -> PublishedHeaders:
    return PublishedHeaders(hub.list_repository(repository))
