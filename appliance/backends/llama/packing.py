"""Puts as much of a model on the cards as fits beside a given KV cache.

As in llama-server, a mixture of experts gives up experts before whole layers, so that attention stays on the GPU.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from appliance.backends.llama.estimate import Pace
from appliance.backends.llama.hardware import Card, Offload
from appliance.gguf.shape import ContextParams, Shape

# Moving single tensors makes a longer command, so it must save this share of what a token reads from RAM.
_WORTH_SINGLE_TENSORS = 0.02
_BALANCE_STEPS = 256


class Packer:
    def __init__(self, shape: Shape, params: ContextParams, budgets: Mapping[Card, int]) -> None:
        """`budgets` holds the bytes that each card may take, the preferred card first."""
        self._shape = shape
        self._params = params
        self._budgets = {card: budget - shape.compute_bytes(params) for card, budget in budgets.items()}
        self._sizes = [layer.weight_bytes + layer.cache_bytes(params) for layer in shape.layers]
        self._experts = [(number, name) for number, layer in enumerate(shape.layers) for name, _ in layer.experts]

    def pack(self) -> Offload | None:
        """Uses as few cards as will do. Returns None if the user's `gpu_layers` or `n_cpu_moe` cannot be met."""
        gpu_layers, n_cpu_moe = self._params.runtime.gpu_layers, self._params.runtime.n_cpu_moe
        total, cards = len(self._sizes), list(self._budgets)
        layers = total if gpu_layers is None or gpu_layers < 0 else min(gpu_layers, total)
        if not layers or not cards:
            return None if gpu_layers else Offload(total)
        moved = self._experts_below(n_cpu_moe or 0)
        for count in range(1, len(cards) + 1):
            if self._fill(cards[:count], layers, moved).gpu_layers == layers:
                return self._balanced(cards[:count], layers, moved)
        if n_cpu_moe is None:
            if offload := self._with_fewest_experts_moved(cards, layers):
                return offload
            moved = len(self._experts)
        if gpu_layers is not None:
            return None
        return self._fill(cards, total - 1, moved)

    def _experts_below(self, layer: int) -> int:
        return bisect_left(self._experts, (layer,))

    def _balanced(self, cards: Sequence[Card], layers: int, moved: int) -> Offload:
        """Leaves each card about the same memory free, so that a larger cache fits the same split.

        Beside remote cards the local ones are filled, because remote layers cross the network at every load.
        """
        step = max(self._budgets.values()) // _BALANCE_STEPS + 1

        def fill(steps: int) -> Offload:
            return self._fill(cards, layers, moved, kept_free=steps * step)

        steps = range(_BALANCE_STEPS if len(cards) > 1 else 1)
        return fill(bisect_left(steps, True, key=lambda each: fill(each).gpu_layers < layers) - 1)

    def _with_fewest_experts_moved(self, cards: Sequence[Card], layers: int) -> Offload | None:
        def fewest(counts: Sequence[int], *, single_tensors: bool) -> Offload | None:
            def fill(moved: int) -> Offload:
                return self._fill(cards, layers, moved, single_tensors=single_tensors)

            first = bisect_left(counts, True, key=lambda moved: fill(moved).gpu_layers == layers)
            return fill(counts[first]) if first < len(counts) else None

        by_layer = fewest(sorted({self._experts_below(n + 1) for n, _ in self._experts}), single_tensors=False)
        by_tensor = by_layer and fewest(range(len(self._experts) + 1), single_tensors=True)
        if not (by_layer and by_tensor):
            return by_layer
        coarse, fine = (Pace(self._shape, each, 1).ram_bytes_per_token for each in (by_layer, by_tensor))
        return by_tensor if fine < coarse * (1 - _WORTH_SINGLE_TENSORS) else by_layer

    def _fill(
        self, cards: Sequence[Card], layers: int, moved: int, *, single_tensors: bool = False, kept_free: int = 0
    ) -> Offload:
        """Offloads up to `layers`, from the last one back, with the first `moved` expert tensors in RAM.

        With `single_tensors`, a card's first layer may leave more of its experts in RAM, to use up the card.
        """
        total, in_ram = len(self._sizes), {name for _, name in self._experts[:moved]}
        # Remote cards go first: fewer tensors cross the network.
        cards = sorted(cards, key=lambda card: not card.server)
        has_remote = any(card.server for card in cards)
        takes_over = next((card for card in cards if not card.server), None)
        number, split = total - 1, dict.fromkeys(cards, 0)
        for card in reversed(cards):
            left = self._budgets[card] - (kept_free if card.server or not has_remote else 0)
            if card == takes_over and (layers < total or moved or single_tensors):
                left -= self._shape.op_offload_bytes(self._params, whole_layers=layers < total)
            while number >= total - layers:
                kept = [each for each in self._shape.layers[number].experts if each[0] not in in_ram]
                size = self._sizes[number] - self._shape.layers[number].expert_bytes + sum(size for _, size in kept)
                shed = []
                while size > left and single_tensors and card != cards[0] and len(kept) > 1:
                    name, tensor_bytes = kept.pop(0)
                    size -= tensor_bytes
                    shed.append(name)
                if size > left:
                    break
                in_ram.update(shed)
                left, number = left - size, number - 1
                split[card] += 1
        if not all(split.values()):  # without the empty cards, another may need the op offload buffer
            used = [card for card in cards if split[card]]
            return self._fill(used, layers, moved, single_tensors=single_tensors, kept_free=kept_free)
        return self._offload(split, in_ram)

    def _offload(self, split: dict[Card, int], in_ram: set[str]) -> Offload:
        total = len(self._sizes)
        moved = [(number, name) for number, name in self._experts if name in in_ram]
        if not moved or moved[-1][0] < total - sum(split.values()):
            return Offload(total, tuple(split), tuple(split.values()))
        first_kept = next((number for number, name in self._experts if name not in in_ram), total)
        n_cpu_moe = max((number + 1 for number, _ in moved if number < first_kept), default=0)
        singles = tuple(name for number, name in moved if number >= n_cpu_moe)
        return Offload(total, tuple(split), tuple(split.values()), n_cpu_moe, singles)
