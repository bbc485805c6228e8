"""Reads the headers of a repository's files by range requests.

A header is mostly vocabulary, some 10 MB that are the same in every quant of a model. So one is read whole, and of the
others only the list of tensors, which lies at nearly the same place.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx2

from appliance.core.errors import ApplianceError
from appliance.gguf.header import MAX_HEADER_BYTES, CutOff, Header, parse_header, tensor_bytes, tensors_in
from appliance.gguf.quants import shard_names, stem_of
from appliance.store import hub
from appliance.store.download import window_of
from appliance.store.hub_requests import get, refusal

_FIRST_RANGE_BYTES, _MOST_RANGE_BYTES = 2**18, 2**23
_LEEWAY_BYTES = 2**16  # quants differ in a few keys, and now and then in their chat template
_AT_ONCE = 8


class PublishedHeaders:
    def __init__(self, listing: hub.Listing) -> None:
        self.listing = listing
        self._known: dict[str, tuple[str, list[Header]]] = {}  # by stem: the first file of one quant, and its headers

    def headers(self, firsts: Sequence[str]) -> list[list[Header]]:
        """Those of all shards, for each model that is named by its first file."""
        for first in firsts:
            if stem_of(first) not in self._known:
                self._known[stem_of(first)] = first, [self._whole(name) for name in shard_names(first)]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(pool.map(self._of_model, firsts))

    def _of_model(self, first: str) -> list[Header]:
        known_first, known = self._known[stem_of(first)]
        if first == known_first:
            return known
        later = [self._whole(name) for name in shard_names(first)[1:]]
        names = dict.fromkeys(tensor.name for header in known for tensor in header.tensors)
        in_later = {tensor.name for header in later for tensor in header.tensors}
        own = self._like(first, known[0], [name for name in names if name not in in_later])
        return [own or self._whole(first), *later]

    def _like(self, name: str, known: Header, tensor_names: list[str]) -> Header | None:
        """None unless the tensors that are found account for the file's size."""
        size, start = self.listing.files[name].size, max(known.table_start - _LEEWAY_BYTES, 0)
        end = min(known.table_start + sum(len(each) + 56 for each in tensor_names) + _LEEWAY_BYTES, size)
        tensors = tensors_in(self._range(name, start, end), tensor_names) if start < end else []
        header_bytes = size - sum(tensor_bytes(tensor) or 0 for tensor in tensors)
        metadata = {key: value for key, value in known.metadata.items() if key != "general.file_type"}
        return (
            replace(known, metadata=metadata, tensors=tensors)
            if tensors and start <= header_bytes <= end + _LEEWAY_BYTES
            else None
        )

    def _whole(self, name: str) -> Header:
        start, size = b"", self.listing.files[name].size
        position, last = 0, min(size, MAX_HEADER_BYTES)
        while position < last:
            end = min(max(_FIRST_RANGE_BYTES, 4 * position), position + _MOST_RANGE_BYTES, last)
            start, position = start + self._range(name, position, end), end
            try:
                return parse_header(start, size, name)
            except CutOff:
                continue
        raise ApplianceError(f"The header of {name} in {self.listing.repository} could not be read whole. Try again.")

    def _range(self, name: str, start: int, end: int) -> bytes:
        url = hub.file_url(self.listing.repository, self.listing.commit, name)
        try:
            with get(url, {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}) as response:
                if not response.is_success:
                    raise refusal(response, self.listing.repository)
                skip = start if response.status_code == 200 else 0  # it ignored the range
                return b"".join(window_of(response, skip, end - start))
        except httpx2.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise ApplianceError(f"Could not read the header of {name} ({cause}). Try again.") from error
