"""A repository's quants and their shapes, without downloading them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import httpx

from appliance.core.errors import ApplianceError, InputError
from appliance.store import hub
from appliance.store.catalogue import source_of
from appliance.store.download import window_of
from appliance.store.fetch import check_online
from appliance.store.header import MAX_HEADER_BYTES, CutOff, Header, parse_header, read_model_headers
from appliance.store.hub import Listing
from appliance.store.locate import Located, locate
from appliance.store.lock import read_lock
from appliance.store.quants import models_by_quant, shard_names, stem_of
from appliance.store.shape import Shape, shape_of

_FIRST_RANGE_BYTES = 2**18


@dataclass(frozen=True)
class Offer:
    quant: str
    file: str
    size_bytes: int
    shape: Shape


def offers_for(model: str, *, offline: bool) -> list[Offer]:
    """A file, a lock name or a repository. Offline, and for a model that is built here, the locked quants stand in."""
    lock = read_lock()
    if ":" in model or model.casefold() in lock or Path(model).suffix.casefold() == ".gguf" or Path(model).is_file():
        if not (found := locate(model, lock)).needs_pull:
            return [_on_disk(found)]
        published = offers_of(model.rpartition(":")[0], offline=offline)
        return [offer for offer in published if offer.quant == found.quant] or published
    source = source_of(model)
    stored = [
        found
        for name, entry in lock.items()
        if entry.repository == source.repository and (found := locate(name, lock)).present
    ]
    if stored and (offline or hub.hub_is_offline() or source.converter):
        return sorted(map(_on_disk, stored), key=lambda offer: offer.size_bytes)
    return offers_of(model, offline=offline)


def _on_disk(found: Located) -> Offer:
    size = sum(path.stat().st_size for path in found.paths if path.exists())
    return Offer(found.quant or found.paths[0].stem, found.reference, size, shape_of(read_model_headers(found.paths)))


@cache
def offers_of(model: str, *, offline: bool) -> list[Offer]:
    """Smallest first. Quants of one model differ only in the size of their weights, so one header serves them all."""
    repository = source_of(model).repository
    check_online(offline, f"Looking into {repository}")
    listing = hub.list_repository(repository)
    whole = [
        (sum(listing.files[name].size for name in shard_names(first)), quant, first)
        for quant, firsts in models_by_quant(listing.files).items()
        for first in firsts
        if set(shard_names(first)) <= listing.files.keys()
    ]
    if not whole:
        raise InputError(f"{repository} has no GGUF file with a quant label. Pull or build one, and name that.")
    shapes: dict[str, tuple[Shape, int]] = {}
    offers = []
    for size, quant, first in sorted(whole):
        if (stem := stem_of(first)) not in shapes:
            shape = shape_of([_remote_header(listing, name) for name in shard_names(first)])
            shapes[stem] = shape, size - shape.file_bytes
        shape, header_bytes = shapes[stem]
        offers.append(Offer(quant, first, size, shape.as_large_as(max(size - header_bytes, 1))))
    return offers


def _remote_header(listing: Listing, name: str) -> Header:
    start = bytearray()
    for piece in _growing_ranges(listing, name):
        start += piece
        try:
            return parse_header(bytes(start), listing.files[name].size, name)
        except CutOff:
            continue
    raise ApplianceError(f"The header of {name} in {listing.repository} could not be read whole. Try again.")


def _growing_ranges(listing: Listing, name: str) -> Iterator[bytes]:
    url, position = hub.file_url(listing.repository, listing.commit, name), 0
    try:
        with httpx.Client(follow_redirects=True, timeout=60, headers=hub.authorization()) as client:
            while position < (last := min(listing.files[name].size, MAX_HEADER_BYTES)):
                end = min(max(_FIRST_RANGE_BYTES, 4 * position), position + 2**23, last)
                with client.stream("GET", url, headers={"Range": f"bytes={position}-{end - 1}"}) as response:
                    if response.status_code in (401, 403):
                        raise hub.no_access(listing.repository)
                    skip = position if response.raise_for_status().status_code == 200 else 0  # it ignored the range
                    yield b"".join(window_of(response, skip, end - position))
                position = end
    except httpx.HTTPError as error:
        raise ApplianceError(f"Could not read the header of {name} ({type(error).__name__}). Try again.") from error
