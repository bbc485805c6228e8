"""Chooses where a model runs: which cards, how many layers on each, and how much room for its calls.

Slots are given up before GPU layers, because a layer on the CPU slows every token.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from appliance.core.errors import InputError
from appliance.core.wording import size_text
from appliance.store.shape import Room, Shape

MOST_SLOTS = 36
# CUDA's own context, and the scratch memory of its matrix products, which llama.cpp does not report.
CARD_RESERVE_BYTES = 768 * 2**20
_SHARE_OF_SPARE_RAM = 0.5
_LEAST_USEFUL_CONTEXT = 1024
BITS_PER_WEIGHT = {"Q8_0": 8.5, "Q6_K": 6.6, "Q5_K_M": 5.7, "Q4_K_M": 4.9, "Q3_K_M": 3.9, "Q2_K": 3.0, "IQ2_XS": 2.4}


@dataclass(frozen=True)
class Card:
    index: int  # as nvidia-smi numbers it
    uuid: str
    name: str
    total_bytes: int
    free_bytes: int


@dataclass(frozen=True)
class Machine:
    cards: tuple[Card, ...]
    ram_bytes: int  # available

    def holds_wholly(self, placement: "Placement | None") -> bool:
        """On its GPUs if it has any, and else in its RAM."""
        return placement is not None and placement.device == ("gpu" if self.cards else "cpu")


@dataclass(frozen=True)
class Placement:
    cards: tuple[Card, ...]
    split: tuple[int, ...]  # layers on each of them
    layers: int
    room: Room  # the most that fits
    vram_bytes: int  # with one sequence at the asked context
    ram_bytes: int

    @property
    def gpu_layers(self) -> int:
        return sum(self.split)

    @property
    def device(self) -> str:
        return device_name(self.gpu_layers, self.layers)

    def __str__(self) -> str:
        cards = f"GPU {'+'.join(str(card.index) for card in self.cards)}"
        return {"cpu": "CPU", "gpu": cards}.get(self.device, f"{self.gpu_layers}/{self.layers} layers on {cards}")


def device_name(gpu_layers: int, layers: int) -> str:
    return "cpu" if not gpu_layers else "gpu" if gpu_layers >= layers else "gpu+cpu"


def place(shape: Shape, machine: Machine, context: int, gpu_layers: int | None = None) -> Placement | None:
    """None if it does not fit, or if `gpu_layers` cannot be met. As few cards as will do are used."""
    least, total = Room(1, context), len(shape.layers)
    wanted = total if gpu_layers is None or gpu_layers < 0 else min(gpu_layers, total)
    roomiest = sorted(machine.cards, key=lambda card: -card.free_bytes)
    choices = [roomiest[:count] for count in range(len(roomiest) + 1)]
    cards = next((each for each in choices if sum(_split(shape, each, least, wanted)) == wanted), roomiest)
    offloaded = sum(_split(shape, cards, least, wanted))
    spare_ram = machine.ram_bytes - _ram_bytes(shape, least, offloaded)
    if spare_ram < 0 or (gpu_layers is not None and offloaded < wanted):
        return None

    def fits(room: Room) -> bool:
        more_ram = _ram_bytes(shape, room, offloaded) - _ram_bytes(shape, least, offloaded)
        return sum(_split(shape, cards, room, offloaded)) == offloaded and more_ram <= spare_ram * _SHARE_OF_SPARE_RAM

    room = next(filter(fits, _rooms(context)), least)
    used = [(card, count) for card, count in zip(cards, _split(shape, cards, room, offloaded), strict=True) if count]
    on_cards = sum(layer.weight_bytes + layer.cache_bytes(least) for layer in shape.layers[total - offloaded :])
    return Placement(
        cards=tuple(card for card, _ in used),
        split=tuple(count for _, count in used),
        layers=total,
        room=room,
        vram_bytes=on_cards + len(used) * (shape.step_bytes(least) + CARD_RESERVE_BYTES),
        ram_bytes=_ram_bytes(shape, least, offloaded),
    )


def _rooms(context: int) -> Iterator[Room]:
    """Largest first. Most calls are far shorter than the longest, so one context's cells serve several slots."""
    for slots in (MOST_SLOTS, 24, 16, 12, 8, 6, 4, 3, 2):
        yield Room(slots, max(context, slots * context // 3))


def _split(shape: Shape, cards: Sequence[Card], room: Room, most: int) -> list[int]:
    """llama.cpp offloads the last layers, so the cards are filled from the end."""
    needs = [layer.weight_bytes + layer.cache_bytes(room) for layer in shape.layers[len(shape.layers) - most :]]
    counts = []
    for card in reversed(cards):
        left, count = card.free_bytes - CARD_RESERVE_BYTES - shape.step_bytes(room), 0
        while needs and needs[-1] <= left:
            left, count = left - needs.pop(), count + 1
        counts.append(count)
    return counts[::-1]


def _ram_bytes(shape: Shape, room: Room, gpu_layers: int) -> int:
    if not gpu_layers:
        return shape.bytes_in_one_memory(room)
    kept = shape.layers[: len(shape.layers) - gpu_layers]
    return shape.input_bytes + shape.step_bytes(room) + sum(each.weight_bytes + each.cache_bytes(room) for each in kept)


def refusal(name: str, shape: Shape, machine: Machine, context: int, gpu_layers: int | None) -> InputError:
    """Says why `place` found nothing, and what would fit."""
    if automatic := place(shape, machine, context):
        found = f"only {automatic.gpu_layers} fit" if machine.cards else "this build of llama.cpp finds no GPU"
        return InputError(
            f"{name} asks for gpu_layers = {gpu_layers}, but {found}. Remove the key, or run: appliance doctor"
        )
    contexts = [context >> halvings for halvings in range(1, 20) if context >> halvings >= _LEAST_USEFUL_CONTEXT]
    quants = {quant: shape.as_large_as(int(shape.parameters * bits / 8)) for quant, bits in BITS_PER_WEIGHT.items()}
    options = [
        *[f"a `context` of {shorter:,}" for shorter in contexts if place(shape, machine, shorter)][:1],
        *[f"{q} (about {size_text(s.file_bytes)})" for q, s in quants.items() if place(s, machine, context)][:1],
    ]
    return InputError(
        f"{name} needs {size_text(shape.bytes_in_one_memory(Room(1, context)))} at a context of {context:,} tokens. "
        f"Free here are {size_text(sum(card.free_bytes for card in machine.cards))} of VRAM and "
        f"{size_text(machine.ram_bytes)} of RAM. "
        + (f"The largest that would fit: {' or '.join(options)}." if options else "No quant of it would fit.")
    )
