"""Reads the headers of a repository's files by range requests.

A header is mostly vocabulary, some 10 MB that every quant of a model shares. So one header is read whole, and of the
others only the tensor table, which lies at nearly the same offset.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx2

from appliance.core.errors import ApplianceError
from appliance.gguf.header import MAX_HEADER_BYTES, CutOff, Header, parse_header, tensor_bytes, tensors_in
from appliance.gguf.quants import shard_names, stem_of
from appliance.store.download import body_slice
from appliance.store.hub import Listing, error_for, get

_FIRST_RANGE_BYTES, _MOST_RANGE_BYTES = 2**18, 2**23
_LEEWAY_BYTES = 2**16  # quants differ in a few keys, and now and then in their chat template
_THREADS = 8


class PublishedHeaders:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self._known: dict[str, tuple[str, list[Header]]] = {}  # by stem: the first file of one quant, and its headers

    def headers(self, firsts: Sequence[str]) -> list[list[Header]]:
        """Takes the first file of each model, and returns the headers of all its shards."""
        for first in firsts:
            if stem_of(first) not in self._known:
                self._known[stem_of(first)] = first, [self._whole(name) for name in shard_names(first)]
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(self._of_model, firsts))

    def _of_model(self, first: str) -> list[Header]:
        known_first, known = self._known[stem_of(first)]
        if first == known_first:
            return known
        later = [self._whole(name) for name in shard_names(first)[1:]]
        names = dict.fromkeys(tensor.name for header in known for tensor in header.tensors)
        in_later = {tensor.name for header in later for tensor in header.tensors}
        own = self._table_only(first, known[0], [name for name in names if name not in in_later])
        return [own or self._whole(first), *later]

    def _table_only(self, name: str, known: Header, tensor_names: list[str]) -> Header | None:
        """Reads the tensor table, and copies the rest from `known`. Returns None unless that fits the file's size."""
        size, start = self.listing.files[name].size, max(known.table_start - _LEEWAY_BYTES, 0)
        # Beside its name, an entry of the table takes at most 56 bytes.
        end = min(known.table_start + sum(len(each) + 56 for each in tensor_names) + _LEEWAY_BYTES, size)
        tensors = tensors_in(self._range(name, start, end), tensor_names) if start < end else []
        header_bytes = size - sum(tensor_bytes(tensor) or 0 for tensor in tensors)
        if not (tensors and start <= header_bytes <= end + _LEEWAY_BYTES):
            return None
        metadata = {key: value for key, value in known.metadata.items() if key != "general.file_type"}
        return replace(known, metadata=metadata, tensors=tensors)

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
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        try:
            with get(self.listing.url(name), headers) as response:
                if not response.is_success:
                    raise error_for(response, self.listing.repository)
                skip = start if response.status_code == 200 else 0  # 200 means that the server ignored the range
                return b"".join(body_slice(response, skip, end - start))
        except httpx2.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise ApplianceError(f"Could not read the header of {name} ({cause}). Try again.") from error
