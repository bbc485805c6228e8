"""This machine as placement sees it, and where a model would run on it."""

from collections.abc import Sequence
from dataclasses import replace

from appliance.backends.llama.installed import gpu_backend
from appliance.backends.llama.placement import Card, Machine, Placement, place, refusal
from appliance.backends.telemetry.host import available_ram_bytes
from appliance.backends.telemetry.nvml import GpuReading
from appliance.core.errors import InputError, OperatorError
from appliance.core.models import Model, Weights
from appliance.core.wording import size_text
from appliance.store.shape import Shape

_DESKTOP_BYTES = 3 * 2**29  # VRAM that a screen and the driver take, and that nobody can be asked to free


def machine_of(gpus: Sequence[GpuReading]) -> Machine:
    """Only cards that the engine can use, and whose memory is known."""
    cards = [
        Card(gpu.index, gpu.uuid, gpu.name or "GPU", gpu.total_bytes, gpu.free_bytes)
        for gpu in gpus
        if gpu.total_bytes and gpu.free_bytes is not None
    ]
    return Machine(tuple(cards) if gpu_backend() == "cuda" else (), available_ram_bytes())


def is_blind(machine: Machine) -> bool:
    """The engine has a GPU backend, but no card's memory can be read. It then has to find out by trying."""
    return not machine.cards and gpu_backend() is not None


def context_of(model: Model, shape: Shape, tokens: int) -> int:
    return min(
        tokens + model.generation.thinking_tokens + model.judging.thinking_tokens,
        model.context or shape.trained_context,
    )


def placement_of(model: Model, shape: Shape, machine: Machine, tokens: int) -> Placement:
    """`tokens` is the longest call that the run expects. Raises where the model cannot run as asked."""
    weights, context = model.source, context_of(model, shape, tokens)
    assert isinstance(weights, Weights)
    if weights.gpus is not None:
        if unknown := set(weights.gpus) - {card.index for card in machine.cards}:
            raise InputError(
                f"{model.name} asks for GPU {min(unknown)}, which the engine cannot use. Run: appliance doctor"
            )
        machine = replace(machine, cards=tuple(card for card in machine.cards if card.index in weights.gpus))
    gpu_layers = None if is_blind(machine) else weights.gpu_layers
    if (placement := place(shape, machine, context, gpu_layers)) is None:
        raise refusal(model.name, shape, machine, context, gpu_layers)
    if model.competes and gpu_layers is None and placement.device != "gpu":
        _refuse_if_pushed_off(model.name, shape, machine, context, placement)
    return placement


def _refuse_if_pushed_off(name: str, shape: Shape, machine: Machine, context: int, now: Placement) -> None:
    freed = tuple(
        replace(card, free_bytes=max(card.free_bytes, card.total_bytes - _DESKTOP_BYTES)) for card in machine.cards
    )
    if (alone := place(shape, replace(machine, cards=freed), context)) and alone.device == "gpu":
        taken = sum(card.total_bytes - card.free_bytes for card in machine.cards)
        raise OperatorError(
            f"{name} would fit on the GPU, but other processes hold {size_text(taken)} of VRAM, and its timings would "
            f"mislead. Stop them (nvidia-smi lists them), or accept it with gpu_layers = {now.gpu_layers}."
        )
