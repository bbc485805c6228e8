"""The machine as placement sees it."""

from dataclasses import dataclass, field

from appliance.core.wording import size_text


@dataclass(frozen=True)
class Card:
    """A device of llama.cpp's. It is the same card however much of it is free."""

    device: str  # llama.cpp's name for it, such as CUDA0, Vulkan1 or RPC0[attic:50052]
    index: int = field(compare=False)  # as nvidia-smi numbers it; other cards count in llama.cpp's order
    name: str = field(compare=False)
    total_bytes: int = field(compare=False)
    free_bytes: int = field(compare=False)
    pci_id: str | None = field(default=None, compare=False)
    server: str | None = field(default=None, compare=False)  # HOST:PORT, for a card of another machine
    shares_ram: bool = field(default=False, compare=False)  # an integrated GPU
    carve_out_bytes: int = field(default=0, compare=False)  # what the firmware keeps for it, outside the system's RAM
    uuid: str | None = field(default=None, compare=False)  # where NVML knows the card

    def __str__(self) -> str:
        return self.device if self.server else f"GPU {self.index}"


@dataclass(frozen=True)
class Machine:
    cards: tuple[Card, ...]
    ram_bytes: int  # available
    cores: int

    def __str__(self) -> str:
        cards = [f"{card.name} ({size_text(card.free_bytes)} free)" for card in self.cards] or ["no usable GPU"]
        return f"{', '.join(cards)} and {size_text(self.ram_bytes)} of free RAM"
