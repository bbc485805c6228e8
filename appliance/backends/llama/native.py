"""The thin layer over llama.cpp's model, context and devices."""

import ctypes
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import llama_cpp as llama
import numpy as np
from llama_cpp._ggml import libggml
from numpy.typing import NDArray

from appliance.store.shape import BATCH_TOKENS, Room

Logits = NDArray[np.float32]

ENGINE = f"llama-cpp-python {llama.__version__}"
_LOG_ERROR = 4
_GPU_DEVICE_TYPES = (1, 2)  # dedicated and integrated

_log: list[tuple[int, str]] = []


class EngineError(Exception):
    """llama.cpp refused, and its log says why."""

    def __init__(self) -> None:
        errors = [text.strip() for level, text in _log if level == _LOG_ERROR and text.strip()]
        super().__init__("; ".join(errors[:3]) or "llama.cpp gave no reason")

    @property
    def out_of_memory(self) -> bool:
        return bool(re.search("out of memory|(failed|unable) to allocate", str(self)))


@llama.llama_log_callback  # type: ignore[untyped-decorator]
def _keep_log(level: int, text: bytes, _: object) -> None:
    if len(_log) < 10_000 or level == _LOG_ERROR:
        _log.append((level, text.decode(errors="replace")))


llama.llama_log_set(_keep_log, ctypes.c_void_p(0))
llama.llama_backend_init()


def engine_build() -> str:
    features = llama.llama_print_system_info().decode().strip(" |")
    return f"{ENGINE}; {features}"


def gpus() -> list[str]:
    libggml.ggml_backend_dev_get.restype = ctypes.c_void_p
    libggml.ggml_backend_dev_description.restype = ctypes.c_char_p
    count = libggml.ggml_backend_dev_count()
    devices = [ctypes.c_void_p(libggml.ggml_backend_dev_get(ctypes.c_size_t(index))) for index in range(count)]
    found = [device for device in devices if libggml.ggml_backend_dev_type(device) in _GPU_DEVICE_TYPES]
    return [libggml.ggml_backend_dev_description(device).decode() for device in found]


def _logged_bytes() -> int:
    """What llama.cpp says that it has just allocated."""
    sizes = re.findall(r"buffer size = +([\d.]+) MiB", "".join(text for _, text in _log))
    return round(sum(map(float, sizes)) * 2**20)


class NativeModel:
    def __init__(
        self, path: Path, gpu_layers: int, split: Sequence[int] = (), *, vocabulary_only: bool = False
    ) -> None:
        parameters = llama.llama_model_default_params()
        parameters.n_gpu_layers = gpu_layers
        shares = (ctypes.c_float * llama.llama_max_devices())(*split)
        parameters.tensor_split = ctypes.cast(shares, ctypes.POINTER(ctypes.c_float))
        parameters.vocab_only = vocabulary_only
        _log.clear()
        if not (pointer := llama.llama_model_load_from_file(os.fsencode(path), parameters)):
            raise EngineError
        self.pointer = pointer
        vocabulary = llama.llama_model_get_vocab(pointer)
        assert vocabulary is not None
        self.vocabulary_pointer = vocabulary
        self.vocabulary_size: int = llama.llama_vocab_n_tokens(vocabulary)
        self.trained_context: int = llama.llama_model_n_ctx_train(pointer)
        self.allocated_bytes = _logged_bytes()
        # Recurrent state has no past, and a sliding window forgets it.
        self.can_rewind = not (
            llama.llama_model_is_recurrent(pointer)
            or llama.llama_model_is_hybrid(pointer)
            or llama.llama_model_n_swa(pointer)
        )
        self.layers: int = llama.llama_model_n_layer(pointer) + 1  # the output layer is placed too
        # What llama.cpp did, which is not always what it was asked.
        placed = re.search(r"offloaded (\d+)/(\d+) layers", "".join(text for _, text in _log))
        self.gpu_layers, self.layers = (int(placed[1]), int(placed[2])) if placed and gpus() else (0, self.layers)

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
    logits: int  # for this many of its last tokens


class Context:
    """One cache for all sequences, so that a fork shares its prefix instead of copying it."""

    def __init__(self, model: NativeModel, room: Room, threads: int, outputs: int = 0) -> None:
        """`outputs` is the most logits that a step may want, if that is more than one for each slot."""
        self.outputs = outputs or room.slots
        parameters = llama.llama_context_default_params()
        parameters.n_ctx = room.cells
        parameters.n_seq_max = room.slots
        parameters.n_outputs_max = parameters.n_outputs_max_per_seq = self.outputs
        parameters.n_batch = parameters.n_ubatch = BATCH_TOKENS
        parameters.n_threads = parameters.n_threads_batch = threads
        parameters.kv_unified = room.slots > 1
        parameters.swa_full = room.keeps_whole_windows
        _log.clear()
        if not (pointer := llama.llama_init_from_model(model.pointer, parameters)):
            raise EngineError
        self.room = room
        self.allocated_bytes = _logged_bytes()
        self.batch_tokens: int = llama.llama_n_batch(pointer)
        self.efficient_tokens = 256 if model.gpu_layers else 64  # a step of fewer leaves the device partly idle
        self._pointer = pointer
        memory = llama.llama_get_memory(pointer)
        if memory is None:
            raise EngineError
        self._memory = memory
        self._vocabulary_size = model.vocabulary_size
        self._batch = llama.llama_batch_init(BATCH_TOKENS, 0, 1)

    def evaluate(self, spans: Sequence[Span]) -> list[Logits | None]:
        """The logits after each span that wants them, valid until the next call."""
        batch, index, rows = self._batch, 0, []
        tokens, positions, counts, sequences, wanted = (
            batch.token,
            batch.pos,
            batch.n_seq_id,
            batch.seq_id,
            batch.logits,
        )
        for span in spans:
            for position, token in enumerate(span.tokens, span.position):
                tokens[index], positions[index], counts[index], wanted[index] = token, position, 1, False
                sequences[index][0] = span.slot
                index += 1
            for row in range(index - span.logits, index):
                wanted[row] = True
            rows.append(index - span.logits if span.logits else None)
        batch.n_tokens = index
        _log.clear()
        if llama.llama_decode(self._pointer, batch):
            raise EngineError
        return [None if row is None else self._logits(row) for row in rows]

    def evaluate_all(self, position: int, tokens: Sequence[int], skipped: int) -> Logits:
        """The logits after each token but the first `skipped`, a row each, for the sequence in slot 0."""
        self.evaluate([Span(0, position, tokens, count := len(tokens) - skipped)])
        return self._logits(skipped, count).reshape(count, -1) if count else np.empty((0, 0), np.float32)

    def _logits(self, row: int, count: int = 1) -> Logits:
        address = ctypes.cast(llama.llama_get_logits_ith(self._pointer, row), ctypes.c_void_p).value or 0
        return np.asarray((ctypes.c_float * (count * self._vocabulary_size)).from_address(address), np.float32)

    def fork(self, source: int, target: int) -> None:
        """Always at the source's tip: recurrent state cannot be rolled back."""
        llama.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def save(self, slot: int) -> bytearray:
        state = bytearray(size := llama.llama_state_seq_get_size(self._pointer, slot))
        llama.llama_state_seq_get_data(self._pointer, (ctypes.c_uint8 * size).from_buffer(state), size, slot)
        return state

    def restore(self, slot: int, state: bytearray, length: int) -> None:
        """Keeps the first `length` tokens, which must be all of them unless the model can rewind."""
        source = (ctypes.c_uint8 * len(state)).from_buffer(state)
        if not llama.llama_state_seq_set_data(self._pointer, source, len(state), slot):
            raise EngineError
        llama.llama_memory_seq_rm(self._memory, slot, length, -1)

    def release(self, slot: int) -> None:
        llama.llama_memory_seq_rm(self._memory, slot, -1, -1)

    def close(self) -> None:
        llama.llama_batch_free(self._batch)
        llama.llama_free(self._pointer)
