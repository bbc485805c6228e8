"""How much memory a context and its model take on each device, by llama.cpp's own count."""

import ctypes
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from ctypes import c_size_t, c_void_p
from pathlib import Path

from appliance.backends.llama.library import function
from appliance.backends.llama.native import Context, NativeModel
from appliance.backends.llama.offload import Offload, Usage
from appliance.gguf.shape import Room
from appliance.gguf.skeleton import Skeleton


# llama.cpp has no C function for this. Its C++ one returns a std::map, laid out by libstdc++ as follows.
class _Map(ctypes.Structure):
    _fields_ = (("unused", c_size_t * 2), ("root", c_void_p), ("ends", c_void_p * 2), ("size", c_size_t))


class _Node(ctypes.Structure):
    _fields_ = (
        ("unused", c_size_t * 2),
        ("children", c_void_p * 2),
        ("buffer_type", c_void_p),
        ("model_context_compute", c_size_t * 3),
    )


_is_host = function("ggml_backend_buft_is_host", ctypes.c_bool, c_void_p)
_device_of = function("ggml_backend_buft_get_device", c_void_p, c_void_p)


def usage_of(model: NativeModel, context: Context) -> Usage:
    breakdown = function("_Z26llama_get_memory_breakdownPK13llama_context", _Map, c_void_p)(context.pointer)
    by_device: Counter[int | None] = Counter()
    for node in _nodes(breakdown.root):
        by_device[None if _is_host(node.buffer_type) else _device_of(node.buffer_type)] += sum(
            node.model_context_compute
        )
    on_cards = {card: by_device.pop(device, 0) for card, device in model.devices.items()}
    return Usage(on_cards, by_device.total())


def _nodes(address: int | None) -> Iterator[_Node]:
    if address:
        yield (node := _Node.from_address(address))
        for child in node.children:
            yield from _nodes(child)


def measure(skeleton: Skeleton, offload: Offload, room: Room) -> Usage:
    """Allocates nothing."""
    with os.fdopen(os.memfd_create("skeleton"), "wb", buffering=0) as file:
        file.write(skeleton.header)
        file.truncate(skeleton.file_bytes)
        model = NativeModel(Path(f"/proc/self/fd/{file.fileno()}"), offload, no_alloc=True)
    with closing(model), closing(Context(model, room, threads=1)) as context:
        return usage_of(model, context)
