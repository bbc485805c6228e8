"""Estimates the memory and the time that an offload takes.

The memory formulas guide the search for a placement, which llama.cpp then checks if the cards are here.
The times come from round figures for the hardware; expect them to be off by a factor of two.
"""

import math
from itertools import accumulate, pairwise

from appliance.backends.llama.hardware import Offload, Usage
from appliance.core.workload import Wave
from appliance.gguf.shape import BATCH_TOKENS, ContextParams, Shape

# From this batch size on, a GPU also computes with weights in RAM, and copies them for every batch.
OP_OFFLOAD_TOKENS = 32

_GPU_BYTES_PER_S, _GPU_FLOPS = 600e9, 50e12
_RAM_BYTES_PER_S, _CORE_FLOPS = 30e9, 100e9
_PCIE_BYTES_PER_S, _DISK_BYTES_PER_S, _NETWORK_BYTES_PER_S = 12e9, 1.5e9, 110e6
_SHARE_NOT_SHARED = 0.6  # of prompt tokens, given slots for the shared prefixes
_SLOTS_TO_SHARE = 3


def usage_by_formula(shape: Shape, offload: Offload, params: ContextParams) -> Usage:
    if not offload.cards:
        return Usage({}, shape.bytes_in_one_memory(params))
    sizes = [layer.weight_bytes + layer.cache_bytes(params) for layer in shape.layers]
    moved = _moved_experts(shape, offload)
    starts = list(accumulate(offload.split, initial=offload.layers - offload.gpu_layers))
    on_cards = [sum(sizes[a:b]) - sum(moved[a:b]) + shape.compute_bytes(params) for a, b in pairwise(starts)]
    local = [number for number, card in enumerate(offload.cards) if not card.server]
    if local and offload.device != "gpu":
        on_cards[local[0]] += shape.op_offload_bytes(params, whole_layers=starts[0] > 0)
    in_ram = shape.input_bytes + shape.compute_bytes(params) + sum(sizes[: starts[0]]) + sum(moved[starts[0] :])
    return Usage(dict(zip(offload.cards, on_cards, strict=True)), in_ram)


def _moved_experts(shape: Shape, offload: Offload) -> list[int]:
    """Returns each layer's bytes of experts that are assigned to RAM."""
    return [
        sum(size for name, size in layer.experts if number < offload.n_cpu_moe or name in offload.cpu_tensors)
        for number, layer in enumerate(shape.layers)
    ]


class Pace:
    def __init__(self, shape: Shape, offload: Offload, cores: int) -> None:
        first = len(shape.layers) - offload.gpu_layers
        self._shape, self._offload, self._cores = shape, offload, cores
        self._dense = sum(layer.weight_bytes - layer.expert_bytes for layer in shape.layers)
        self._experts = sum(layer.expert_bytes for layer in shape.layers)
        self._dense_in_ram = sum(layer.weight_bytes - layer.expert_bytes for layer in shape.layers[:first])
        self._experts_in_ram = sum(layer.expert_bytes for layer in shape.layers[:first])
        self._experts_in_ram += sum(_moved_experts(shape, offload)[first:])

    def _bytes_read(self, tokens: float) -> tuple[float, float]:
        """Returns the bytes that one step reads from VRAM and from RAM. Each token chooses its own experts."""
        chosen = 1 - (1 - self._shape.expert_share) ** tokens
        from_ram = self._dense_in_ram + self._experts_in_ram * chosen
        return self._dense + self._experts * chosen - from_ram, from_ram

    @property
    def ram_bytes_per_token(self) -> float:
        return self._bytes_read(1)[1]

    def step_seconds(self, tokens: float = 1) -> float:
        from_cards, from_ram = self._bytes_read(tokens)
        flops_per_byte = 2 * tokens * self._shape.parameters / self._shape.file_bytes
        gpu_flops, cpu_flops = (size * flops_per_byte for size in self._bytes_read(1))
        on_cards_s = from_cards / _GPU_BYTES_PER_S + gpu_flops / _GPU_FLOPS
        if tokens >= OP_OFFLOAD_TOKENS and any(not card.server for card in self._offload.cards):
            return on_cards_s + from_ram / _PCIE_BYTES_PER_S + cpu_flops / _GPU_FLOPS
        return on_cards_s + from_ram / _RAM_BYTES_PER_S + cpu_flops / (_CORE_FLOPS * self._cores)

    def wave_seconds(self, wave: Wave, params: ContextParams) -> float:
        prefix_slots = 1 if wave.calls > 1 and params.slots >= _SLOTS_TO_SHARE else 0
        steps = wave.prompt_tokens * (_SHARE_NOT_SHARED if prefix_slots else 1) / BATCH_TOKENS
        seconds = steps * self.step_seconds(BATCH_TOKENS)
        if wave.writers:
            at_once = max(1, min(params.slots - prefix_slots, params.n_ctx * wave.writers // wave.writer_tokens))
            together = wave.writers / math.ceil(wave.writers / at_once)
            seconds += wave.output_tokens / together * self.step_seconds(together)
        return seconds

    @property
    def load_seconds(self) -> float:
        offload = self._offload
        remote = sum(count for card, count in zip(offload.cards, offload.split, strict=True) if card.server)
        per_byte_s = 1 / _DISK_BYTES_PER_S + remote / len(self._shape.layers) / _NETWORK_BYTES_PER_S
        return 1 + self._shape.file_bytes * per_byte_s
