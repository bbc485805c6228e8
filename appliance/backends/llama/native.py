"""The thin layer over llama.cpp's model and context, and its count of the memory that they take."""

import ctypes
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from ctypes import c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from appliance.backends.llama.devices import pointers_to
from appliance.backends.llama.hardware import Offload, Usage
from appliance.backends.llama.library import LlamaError, clear_log, function, logged
from appliance.backends.telemetry.host import physical_cores
from appliance.gguf.shape import BATCH_TOKENS, ContextParams
from appliance.gguf.skeleton import Skeleton

Logits = NDArray[np.float32]

_LOAD_MODE_NONE = 0
_ON_THE_CPU = Offload()
_is_host = function("ggml_backend_buft_is_host", ctypes.c_bool, c_void_p)
_device_of = function("ggml_backend_buft_get_device", c_void_p, c_void_p)
_cpu_buffer_type = function("ggml_backend_cpu_buffer_type", ctypes.c_void_p)


class _Override(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


class NativeModel:
    def __init__(
        self, path: Path, offload: Offload = _ON_THE_CPU, *, vocabulary_only: bool = False, no_alloc: bool = False
    ) -> None:
        """With `no_alloc` the model is only laid out, to measure its memory."""
        self.devices = pointers_to(offload.cards)
        patterns = [_Override(pattern.encode(), _cpu_buffer_type()) for pattern in offload.cpu_patterns]
        # Each list ends with an empty entry, and llama.cpp keeps pointing to it.
        self._lists = devices, shares, overrides = (
            (ctypes.c_void_p * (len(self.devices) + 1))(*self.devices.values()),
            (ctypes.c_float * llama.llama_max_devices())(*offload.split),
            (_Override * (len(patterns) + 1))(*patterns),
        )
        parameters = llama.llama_model_default_params()
        parameters.devices = ctypes.addressof(devices)
        parameters.n_gpu_layers = offload.gpu_layers
        parameters.tensor_split = ctypes.cast(shares, ctypes.POINTER(ctypes.c_float))
        parameters.tensor_buft_overrides = ctypes.addressof(overrides)
        parameters.vocab_only = vocabulary_only
        if no_alloc:
            parameters.no_alloc, parameters.load_mode = True, _LOAD_MODE_NONE
        clear_log()
        if not (pointer := llama.llama_model_load_from_file(os.fsencode(path), parameters)):
            raise LlamaError
        self.pointer = pointer
        vocabulary = llama.llama_model_get_vocab(pointer)
        assert vocabulary is not None
        self.vocabulary_pointer = vocabulary
        self.vocabulary_size: int = llama.llama_vocab_n_tokens(vocabulary)
        self.trained_context: int = llama.llama_model_n_ctx_train(pointer)
        # Neither recurrent state nor a sliding window can go back to an earlier position.
        self.can_rewind = not (
            llama.llama_model_is_recurrent(pointer)
            or llama.llama_model_is_hybrid(pointer)
            or llama.llama_model_n_swa(pointer)
        )
        # llama.cpp may offload other layers than it was asked to.
        placed = logged(r"offloaded (\d+)/(\d+) layers") if offload.cards else None
        self.gpu_layers, self.layers = (int(placed[1]), int(placed[2])) if placed else (0, offload.layers)

    @property
    def chat_template(self) -> str | None:
        template = llama.llama_model_chat_template(self.pointer, None)
        return template.decode(errors="replace") if template else None

    def close(self) -> None:
        llama.llama_model_free(self.pointer)


@dataclass(frozen=True)
class Span:
    """Tokens that continue one sequence."""

    slot: int
    position: int
    tokens: Sequence[int]
    logits: int  # how many of its last tokens need logits


class Context:
    """All sequences share one KV cache, so that a fork shares its prefix instead of copying it."""

    def __init__(self, model: NativeModel, params: ContextParams, outputs: int = 0) -> None:
        """`outputs` is the most rows of logits that one batch may ask for, if that is more than one for each slot."""
        self.outputs = outputs or params.slots
        native = llama.llama_context_default_params()
        native.n_ctx = params.n_ctx
        native.n_seq_max = params.slots
        native.n_outputs_max = native.n_outputs_max_per_seq = self.outputs
        native.n_batch = native.n_ubatch = BATCH_TOKENS
        native.n_threads = native.n_threads_batch = physical_cores()
        native.kv_unified = params.slots > 1
        native.swa_full = params.swa_full
        for name, value in params.runtime.context_params.items():
            setattr(native, name, value)
        clear_log()
        if not (pointer := llama.llama_init_from_model(model.pointer, native)):
            raise LlamaError
        self.params = params
        # llama.cpp logs the first after trying it out, and the second where a setting requires it.
        self.flash_attention = bool(logged("Flash Attention enabled|flash_attn += enabled"))
        self.efficient_tokens = 256 if model.gpu_layers else 64  # a smaller batch leaves the device partly idle
        self.pointer = pointer
        memory = llama.llama_get_memory(pointer)
        if memory is None:
            raise LlamaError
        self._memory = memory
        self._vocabulary_size = model.vocabulary_size
        self._batch = llama.llama_batch_init(BATCH_TOKENS, 0, 1)

    def evaluate(self, spans: Sequence[Span]) -> list[Logits | None]:
        """Returns the logits after each span that wants them. They are valid until the next call."""
        batch, index, rows = self._batch, 0, []
        # Each access to a ctypes field builds a new object, so they are read once.
        tokens, positions, counts, sequences = batch.token, batch.pos, batch.n_seq_id, batch.seq_id
        wanted = batch.logits
        for span in spans:
            for position, token in enumerate(span.tokens, span.position):
                tokens[index], positions[index], counts[index], wanted[index] = token, position, 1, False
                sequences[index][0] = span.slot
                index += 1
            for row in range(index - span.logits, index):
                wanted[row] = True
            rows.append(index - span.logits if span.logits else None)
        batch.n_tokens = index
        clear_log()
        if llama.llama_decode(self.pointer, batch):
            raise LlamaError
        return [None if row is None else self._logits(row) for row in rows]

    def evaluate_all(self, position: int, tokens: Sequence[int], skipped: int) -> Logits:
        """Continues slot 0, and returns a row of logits for each token after the first `skipped`."""
        self.evaluate([Span(0, position, tokens, count := len(tokens) - skipped)])
        return self._logits(skipped, count).reshape(count, -1) if count else np.empty((0, 0), np.float32)

    def _logits(self, row: int, count: int = 1) -> Logits:
        address = ctypes.cast(llama.llama_get_logits_ith(self.pointer, row), ctypes.c_void_p).value or 0
        return np.asarray((ctypes.c_float * (count * self._vocabulary_size)).from_address(address), np.float32)

    def fork(self, source: int, target: int) -> None:
        """Copies the whole sequence, because recurrent state cannot be rolled back."""
        llama.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def save(self, slot: int) -> bytearray:
        state = bytearray(size := llama.llama_state_seq_get_size(self.pointer, slot))
        llama.llama_state_seq_get_data(self.pointer, (ctypes.c_uint8 * size).from_buffer(state), size, slot)
        return state

    def restore(self, slot: int, state: bytearray, length: int) -> None:
        """Keeps the first `length` tokens, which must be all of them unless the model can rewind."""
        source = (ctypes.c_uint8 * len(state)).from_buffer(state)
        if not llama.llama_state_seq_set_data(self.pointer, source, len(state), slot):
            raise LlamaError
        llama.llama_memory_seq_rm(self._memory, slot, length, -1)

    def release(self, slot: int) -> None:
        llama.llama_memory_seq_rm(self._memory, slot, -1, -1)

    def close(self) -> None:
        llama.llama_batch_free(self._batch)
        llama.llama_free(self.pointer)


# The memory breakdown has no C API. The C++ function returns a std::map, which libstdc++ lays out like this.
class _Map(ctypes.Structure):
    _fields_ = (("unused", c_size_t * 2), ("root", c_void_p), ("ends", c_void_p * 2), ("size", c_size_t))


class _Node(ctypes.Structure):
    _fields_ = (
        ("unused", c_size_t * 2),
        ("children", c_void_p * 2),
        ("buffer_type", c_void_p),
        ("model_context_compute", c_size_t * 3),
    )


def usage_of(model: NativeModel, context: Context) -> Usage:
    breakdown = function("_Z26llama_get_memory_breakdownPK13llama_context", _Map, c_void_p)(context.pointer)
    by_device: Counter[int | None] = Counter()
    for node in _nodes(breakdown.root):
        device = None if _is_host(node.buffer_type) else _device_of(node.buffer_type)
        by_device[device] += sum(node.model_context_compute)
    on_cards = {card: by_device.pop(device, 0) for card, device in model.devices.items()}
    return Usage(on_cards, by_device.total())


def _nodes(address: int | None) -> Iterator[_Node]:
    if address:
        yield (node := _Node.from_address(address))
        for child in node.children:
            yield from _nodes(child)


def measure(skeleton: Skeleton, offload: Offload, params: ContextParams) -> Usage:
    """Returns what llama.cpp would allocate, without allocating it."""
    with os.fdopen(os.memfd_create("skeleton"), "wb", buffering=0) as file:
        file.write(skeleton.header)
        file.truncate(skeleton.file_bytes)
        model = NativeModel(Path(f"/proc/self/fd/{file.fileno()}"), offload, no_alloc=True)
    with closing(model), closing(Context(model, params)) as context:
        return usage_of(model, context)
