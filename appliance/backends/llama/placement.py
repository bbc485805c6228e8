"""Chooses where a model runs, and how much cache it gets.

One sequence, as in a user's own chat, is fastest with the most weights on the GPU. Batched work may finish sooner with
fewer layers there and more slots, so it is placed by its expected duration.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress

from appliance.backends.llama.estimate import OP_OFFLOAD_TOKENS, Pace, usage_by_formula
from appliance.backends.llama.hardware import CARD_RESERVE_BYTES, Card, Machine, Offload, Usage
from appliance.backends.llama.packing import Packer
from appliance.core.runtime import Runtime
from appliance.core.workload import Workload
from appliance.gguf.shape import ContextParams, Shape

MOST_SLOTS = 36
_SLOT_COUNTS = (MOST_SLOTS, OP_OFFLOAD_TOKENS - 1, 24, 16, 12, 8, 6, 4, 3, 2, 1)
_AS_QUICK = 1.03
_MOST_CORRECTIONS = 12

Measure = Callable[[Shape, Offload, ContextParams], Usage | None]
_Errors = Counter[Card | None]  # what llama.cpp counts beyond the formulas, on each card and (None) in RAM


@dataclass(frozen=True)
class Placement:
    offload: Offload
    params: ContextParams  # of the largest context that it may make
    usage: Usage
    fits: bool  # no layer is left to the CPU for lack of VRAM. Experts may lie in RAM: a token reads few of them

    def __str__(self) -> str:
        return f"{self.offload}, {self.params.slots} slots" if self.params.slots > 1 else str(self.offload)


class Placer:
    """Places one model on one machine. Its methods return None where nothing fits."""

    def __init__(self, shape: Shape, runtime: Runtime, machine: Machine, measure: Measure | None = None) -> None:
        self._shape = shape
        self._runtime = runtime
        self._machine = machine
        self._measure = cache(lambda offload, params: measure(shape, offload, params) if measure else None)
        # Local cards first, by free memory. It is rounded, so that a few megabytes do not change the order.
        self._cards = sorted(machine.cards, key=lambda card: (bool(card.server), -round(card.free_bytes / 2**30)))

    def single(self, context: int) -> Placement | None:
        return self._checked(lambda errors: self._packed(ContextParams(1, context, self._runtime), errors))

    def most_slots(self, offload: Offload, context: int) -> Placement | None:
        """Finds the most slots that fit beside this offload."""
        return self._checked(lambda errors: next(self._with_offload(offload, context, errors), None))

    def batched(self, context: int, workload: Workload, timed: Offload | None) -> Placement | None:
        """Finds the quickest placement for the work. Keeping to `timed`, the offload of timed calls, saves loads."""
        waves = Counter(wave for wave in workload.waves if not wave.timed)

        def seconds(placement: Placement) -> float:
            pace = self.pace(placement.offload)
            loads = workload.loads + (0 if placement.offload == timed else workload.switches)
            return loads * pace.load_seconds + sum(n * pace.wave_seconds(w, placement.params) for w, n in waves.items())

        def preference(placement: Placement) -> tuple[bool, float, int, int]:
            offload = placement.offload
            return (
                offload == timed,
                -self.pace(offload).ram_bytes_per_token,
                -len(offload.cards),
                placement.params.slots,
            )

        def quickest(errors: _Errors) -> Placement | None:
            candidates = [each for params in self._sizes(context) if (each := self._packed(params, errors))]
            candidates += self._with_offload(timed, context, errors) if timed else []
            durations = list(map(seconds, candidates))
            quick = compress(candidates, (each <= min(durations) * _AS_QUICK for each in durations))
            return max(quick, key=preference, default=None)

        return self._checked(quickest)

    def pace(self, offload: Offload) -> Pace:
        return Pace(self._shape, offload, self._machine.cores)

    def _checked(self, search: Callable[[_Errors], Placement | None]) -> Placement | None:
        """Asks llama.cpp about what the search finds, and searches again with the formulas corrected by its answer."""
        errors: _Errors = Counter()
        best = None
        for attempt in range(_MOST_CORRECTIONS):
            if not (found := search(errors)) or not (usage := self._measure(found.offload, found.params)):
                return best or found
            if usage.fits_into(self._machine):
                best = replace(found, usage=usage)
                if attempt:
                    break
            formula = usage_by_formula(self._shape, found.offload, found.params)
            found_errors = {card: size - formula.card_bytes[card] for card, size in usage.card_bytes.items()}
            for place, error in [*found_errors.items(), (None, usage.ram_bytes - formula.ram_bytes)]:
                # After the first answer the corrections only grow, so that the search cannot go in circles.
                errors[place] = max(errors[place], error) if attempt else error
        return best

    def _packed(self, params: ContextParams, errors: _Errors) -> Placement | None:
        budgets = {card: card.free_bytes - CARD_RESERVE_BYTES - errors[card] for card in self._cards}
        offload = Packer(self._shape, params, budgets).pack()
        return self._estimated(offload, params, errors) if offload else None

    def _with_offload(self, offload: Offload, context: int, errors: _Errors) -> Iterator[Placement]:
        return filter(None, (self._estimated(offload, params, errors) for params in self._sizes(context)))

    def _estimated(self, offload: Offload, params: ContextParams, errors: _Errors) -> Placement | None:
        # llama.cpp tests flash attention with one token for each slot. If that batch is large enough for op offload
        # from a CPU layer, it turns flash attention off, and the compute buffer grows by gigabytes.
        if offload.device == "gpu+cpu" and params.slots >= OP_OFFLOAD_TOKENS:
            return None
        formula = usage_by_formula(self._shape, offload, params)
        on_cards = {card: size + errors[card] for card, size in formula.card_bytes.items()}
        usage = Usage(on_cards, formula.ram_bytes + errors[None])
        one_slot = replace(params, slots=1, n_ctx=params.n_ctx // params.slots)
        for_slots = formula.ram_bytes - usage_by_formula(self._shape, offload, one_slot).ram_bytes
        # The extra slots must leave as much RAM free as they take, for the page cache and for other programs.
        is_modest = usage.ram_bytes + for_slots <= self._machine.ram_bytes
        if not (is_modest and usage.fits_into(self._machine)):
            return None
        fits = offload.gpu_layers == offload.layers or not self._cards or self._runtime.gpu_layers == 0
        return Placement(offload, params, usage, fits)

    def _sizes(self, context: int) -> list[ContextParams]:
        """Lists contexts, largest first. Most calls are far shorter than `context`, so it serves three slots."""
        return [ContextParams(slots, max(context, slots * context // 3), self._runtime) for slots in _SLOT_COUNTS]
