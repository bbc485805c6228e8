"""A rough duration, from token counts and round figures for the hardware. Expect it to be off by a factor of two."""

from appliance.backends.llama.placement import Placement
from appliance.backends.telemetry.host import physical_cores
from appliance.core.models import Endpoint
from appliance.store.shape import Shape

_GPU_BYTES_PER_S, _GPU_FLOPS = 600e9, 50e12
_RAM_BYTES_PER_S, _CORE_FLOPS = 30e9, 100e9
_DISK_BYTES_PER_S = 1.5e9
_SHARE_NOT_SHARED = 0.6  # of prompt tokens
_USUAL_BATCH = 12
_API_SECONDS_PER_CALL, _API_TOKENS_PER_S = 1.0, 60


def local_seconds(
    shape: Shape, placement: Placement, loads: int, tokens_in: int, tokens_out: int, timed_out: int
) -> float:
    on_gpu = placement.gpu_layers / placement.layers
    reading_s = shape.file_bytes * shape.active_share * (on_gpu / _GPU_BYTES_PER_S + (1 - on_gpu) / _RAM_BYTES_PER_S)
    flops = 2 * shape.parameters * shape.active_share
    token_s = flops * (on_gpu / _GPU_FLOPS + (1 - on_gpu) / (_CORE_FLOPS * physical_cores()))
    batched_s = reading_s / min(placement.room.slots, _USUAL_BATCH) + token_s
    prompts_s = tokens_in * _SHARE_NOT_SHARED * (flops / _GPU_FLOPS if on_gpu else token_s)
    loading_s = loads * (1 + shape.file_bytes / _DISK_BYTES_PER_S)
    return loading_s + prompts_s + (tokens_out - timed_out) * batched_s + timed_out * reading_s


def endpoint_seconds(endpoint: Endpoint, calls: int, tokens_out: int, timed_out: int) -> float:
    side_by_side_s = calls * _API_SECONDS_PER_CALL + (tokens_out - timed_out) / _API_TOKENS_PER_S
    return side_by_side_s / endpoint.concurrency + timed_out / _API_TOKENS_PER_S
