"""A machine's cards, how a model's weights are spread over them, and the memory that this takes."""

import re
from dataclasses import dataclass, field

from appliance.core.wording import counted, size_text
from appliance.gguf.shape import EXPERTS_PATTERN

# Left free as by llama-server, for the scratch memory of matrix products, which llama.cpp does not count.
CARD_RESERVE_BYTES = 2**30


@dataclass(frozen=True)
class Card:
    """One of llama.cpp's devices. Cards compare by `device` alone."""

    device: str  # llama.cpp's name for it, such as CUDA0, Vulkan1 or RPC0[attic:50052]
    index: int = field(compare=False)  # as in nvidia-smi, or else in llama.cpp's order
    name: str = field(compare=False)
    total_bytes: int = field(compare=False)
    free_bytes: int = field(compare=False)
    pci_id: str | None = field(default=None, compare=False)
    server: str | None = field(default=None, compare=False)  # HOST:PORT, for a card of another machine
    shares_ram: bool = field(default=False, compare=False)  # an integrated GPU
    carve_out_bytes: int = field(default=0, compare=False)  # RAM that the firmware sets aside for it
    uuid: str | None = field(default=None, compare=False)  # where NVML knows the card

    def __str__(self) -> str:
        return self.device if self.server else f"GPU {self.index}"


@dataclass(frozen=True)
class Machine:
    cards: tuple[Card, ...]
    ram_bytes: int  # available
    cores: int

    @property
    def vram_bytes(self) -> int:
        return sum(card.free_bytes for card in self.cards)

    def __str__(self) -> str:
        cards = [f"{card.name} ({size_text(card.free_bytes)} free)" for card in self.cards] or ["no usable GPU"]
        return f"{', '.join(cards)} and {size_text(self.ram_bytes)} of free RAM"


@dataclass(frozen=True)
class Offload:
    """Where the weights lie. The cards hold the last layers, in this order; the default is the CPU alone."""

    layers: int = 0  # in all, as llama.cpp counts them
    cards: tuple[Card, ...] = ()
    split: tuple[int, ...] = ()  # layers on each card
    n_cpu_moe: int = 0  # the experts of the first so many layers stay in RAM
    cpu_tensors: tuple[str, ...] = ()  # and so do these single expert tensors of later layers

    @property
    def gpu_layers(self) -> int:
        return sum(self.split)

    @property
    def device(self) -> str:
        if not self.cards:
            return "cpu"
        return "gpu" if self.gpu_layers == self.layers and not (self.n_cpu_moe or self.cpu_tensors) else "gpu+cpu"

    @property
    def servers(self) -> list[str]:
        return list(dict.fromkeys(card.server for card in self.cards if card.server))

    @property
    def cpu_patterns(self) -> list[str]:
        """Regular expressions for the tensors that stay in RAM although their layer is on a card."""
        whole_layers = [rf"blk\.{layer}\.{EXPERTS_PATTERN}" for layer in range(self.n_cpu_moe)]
        return [*whole_layers, *map(re.escape, self.cpu_tensors)]

    def computed_by(self, engine_build: str) -> str:
        """Names the build and the devices, since they round differently."""
        return "; ".join([engine_build, self.device, *sorted({card.name for card in self.cards})])

    def flags(self, machine: Machine) -> list[str]:
        """The llama-server flags for this offload."""
        if not self.cards:
            return ["--device", "none"] if any(not card.server for card in machine.cards) else []
        flags = []
        # llama-server numbers the remote devices consecutively over all servers.
        remote = [card for server in self.servers for card in machine.cards if card.server == server]
        if remote:
            flags += ["--rpc", ",".join(self.servers)]
        if remote or sum(not card.server for card in machine.cards) > 1:
            names = (f"RPC{remote.index(card)}" if card.server else card.device for card in self.cards)
            flags += ["--device", ",".join(names)]
        flags += ["-ngl", "999" if self.gpu_layers == self.layers else str(self.gpu_layers)]
        if len(self.cards) > 1:
            flags += ["-ts", ",".join(map(str, self.split))]
        if self.n_cpu_moe:
            flags += ["--n-cpu-moe", str(self.n_cpu_moe)]
        if self.cpu_tensors:
            flags += ["-ot", ",".join(f"{re.escape(name)}=CPU" for name in self.cpu_tensors)]
        return flags

    def __str__(self) -> str:
        if not self.cards:
            return "CPU"
        text = " + ".join(map(str, self.cards))
        if not self.servers:
            text = text.replace(" + GPU ", "+")
        if self.gpu_layers < self.layers:
            text = f"{self.gpu_layers}/{self.layers} layers on {text}"
        if self.n_cpu_moe or self.cpu_tensors:
            text += f", n_cpu_moe {self.n_cpu_moe}"
        if self.cpu_tensors:
            text += f" and {counted(len(self.cpu_tensors), 'tensor')}"
        return text


@dataclass(frozen=True)
class Usage:
    """The memory of weights, KV cache and compute buffers."""

    card_bytes: dict[Card, int]
    ram_bytes: int

    def fits_into(self, machine: Machine, reserve_bytes: int = CARD_RESERVE_BYTES) -> bool:
        spare = {card: card.free_bytes - reserve_bytes for card in machine.cards}
        shared = (max(size - card.carve_out_bytes, 0) for card, size in self.card_bytes.items() if card.shares_ram)
        in_ram = self.ram_bytes + sum(shared)
        return in_ram <= machine.ram_bytes and all(size <= spare.get(card, 0) for card, size in self.card_bytes.items())
