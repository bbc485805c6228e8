"""Finds the cards and the memory of this machine, and of the rpc-servers that a model names."""

import os
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Self

from appliance.backends.llama.hardware import Card, Machine, Offload, Usage
from appliance.backends.llama.messages import OUT_OF_MEMORY, AskBuild, AskCards, AskUsage, Build
from appliance.backends.llama.placement import Placer
from appliance.backends.llama.process import NoAnswer, Probe
from appliance.backends.telemetry.host import available_ram_bytes, physical_cores, total_ram_bytes
from appliance.backends.telemetry.nvml import Nvml
from appliance.core.errors import InputError, OperatorError
from appliance.core.llama_build import gpu_backend, load_failure, rebuild_command
from appliance.core.models import is_on_home_network
from appliance.core.observations import GpuReading
from appliance.core.runtime import Runtime
from appliance.gguf.shape import BATCH_TOKENS, ContextParams, Shape

# What the driver, a screen and the backend's own context take of a card before llama.cpp sees it. A round figure.
_UNAVAILABLE_BYTES = 768 * 2**20
_CONNECT_S, _ANSWER_S = 5, 20


@dataclass(frozen=True)
class Assumed:
    """Another machine to plan for. A field that is None is taken from this one."""

    card_bytes: tuple[int, ...] | None = None
    ram_bytes: int | None = None


class Unreachable(OperatorError):
    pass


class Survey:
    """A snapshot of the machine, taken through a probe. It holds GPU memory until it is closed."""

    def __init__(self, assumed: Assumed | None = None) -> None:
        self._assumed = assumed or Assumed()
        self._probe = Probe()
        self._remote: dict[str, list[Card]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._probe.close()

    @cached_property
    def build(self) -> Build:
        try:
            build: Build = self._probe.ask(AskBuild())
        except NoAnswer as error:
            raise OperatorError(load_failure(str(error))) from error
        return build

    @cached_property
    def machine(self) -> Machine:
        """This machine alone, without any rpc-server's cards."""
        ram_bytes = self._assumed.ram_bytes or available_ram_bytes()
        if (sizes := self._assumed.card_bytes) is not None:
            cards = [
                Card(f"CUDA{index}", index, f"a {size / 2**30:g} GB card", size, max(size - _UNAVAILABLE_BYTES, 0))
                for index, size in enumerate(sizes)
            ]
        else:
            readings = Nvml().read()
            cards = [_identified(card, readings) for card in self._local_cards()]
            if cards and not any(card.total_bytes for card in cards):
                raise _too_full(f"{cards[0].device} reports no memory")
            unused = (number for number in count() if all(card.index != number for card in cards if card.uuid))
            cards = [card if card.uuid else replace(card, index=next(unused)) for card in cards]
        return Machine(tuple(cards), ram_bytes, physical_cores())

    def _local_cards(self) -> list[Card]:
        errors = self.build.errors
        try:
            cards: list[Card] = self._probe.ask(AskCards(None))
        except NoAnswer as error:
            if OUT_OF_MEMORY.search(str(error)):
                raise _too_full(str(error)) from error
            cards, errors = [], [str(error)]
        # A 27B on the CPU takes days, so a GPU that fails to start is an error.
        if not cards and (errors or gpu_backend()) and not is_cpu_wanted():
            cause = errors[0] if errors else f"it was built for {gpu_backend()}, and finds no device"
            remedy = "Install or update the driver, and check CUDA_VISIBLE_DEVICES."
            if os.environ.get("GGML_BACKEND_PATH"):
                remedy = "Check GGML_BACKEND_PATH, and the driver."
            raise OperatorError(
                f"llama.cpp's GPU backend does not start ({cause}). {remedy} "
                "To use the CPU instead, set CUDA_VISIBLE_DEVICES=-1."
            )
        return cards

    def cards_behind(self, server: str) -> list[Card]:
        if server in self._remote:
            return self._remote[server]
        if not self.build.supports_rpc:
            raise OperatorError(
                f"This build of llama.cpp cannot use `rpc`. Build it again: {rebuild_command(gpu_backend())}"
            )
        host, _, port = server.rpartition(":")
        try:
            if not is_on_home_network(address := socket.gethostbyname(host)):
                raise InputError(
                    f"The rpc-server {server} is at {address}, outside the home network. Use a VPN or a tunnel."
                )
            socket.create_connection((address, int(port)), _CONNECT_S).close()
        except (OSError, UnicodeError) as error:
            raise Unreachable(
                f"The rpc-server {server} cannot be reached ({getattr(error, 'strerror', None) or error}). "
                "Start it, or take it out of `rpc`."
            ) from error
        try:
            self._remote[server] = self._probe.ask(AskCards(server), _ANSWER_S)
        except NoAnswer as error:
            raise Unreachable(
                f"The rpc-server {server} cannot be used ({error}). It serves one client at a time, and must be "
                "built from the same llama.cpp as this machine's. Behind a tunnel, see that it runs."
            ) from error
        return self._remote[server]

    def placer(self, shape: Shape) -> Placer:
        """Places a file with default settings, as a run's planner would."""
        return Placer(shape, Runtime(), self.machine, self.measure)

    def measure(self, shape: Shape, offload: Offload, params: ContextParams) -> Usage | None:
        """Returns what llama.cpp would allocate, or None where it cannot be asked."""
        if self._assumed.card_bytes is None:
            with suppress(NoAnswer):  # if the file is at fault, its load says so
                return self._lay_out(shape, offload, params)
        return None

    def objection(self, shape: Shape, runtime: Runtime) -> str | None:
        """Returns llama.cpp's reason if it accepts the model with default settings, but not with these."""
        try:
            self._lay_out(shape, Offload(), ContextParams(1, BATCH_TOKENS, runtime))
        except NoAnswer as error:
            with suppress(NoAnswer):
                self._lay_out(shape, Offload(), ContextParams(1, BATCH_TOKENS, Runtime()))
                return re.sub(r"^\w+: ", "", str(error))  # without the name of llama.cpp's function
        return None

    def _lay_out(self, shape: Shape, offload: Offload, params: ContextParams) -> Usage | None:
        return self._probe.ask(AskUsage(shape.skeleton, offload, params)) if shape.skeleton else None


def is_cpu_wanted() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def _too_full(sign: str) -> OperatorError:
    return OperatorError(
        f"A card is too full for llama.cpp to start on it ({sign}). Stop the programs that fill it, or name the other "
        "cards in CUDA_VISIBLE_DEVICES."
    )


def _identified(card: Card, readings: Sequence[GpuReading]) -> Card:
    """Adds NVML's index and UUID. CUDA orders cards differently, so they are matched by PCI address."""
    if card.shares_ram:  # memory beyond the system's RAM must be a carve-out
        card = replace(card, carve_out_bytes=max(card.total_bytes - total_ram_bytes(), 0))
    by_address = [gpu for gpu in readings if gpu.pci_id and gpu.pci_id == card.pci_id]
    by_name = [gpu for gpu in readings if gpu.name == card.name and not (gpu.pci_id and card.pci_id)]
    if len(same := by_address or by_name) != 1:
        return card
    [gpu] = same
    # A full CUDA card reports 0 of 0 bytes free.
    return replace(card, index=gpu.index, uuid=gpu.uuid, total_bytes=card.total_bytes or gpu.total_bytes or 0)
