"""Places a run's models. The dry run and every load go through here, so they agree."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from appliance.backends.llama.hardware import Card, Machine, Offload
from appliance.backends.llama.placement import Placement, Placer
from appliance.backends.machine import Survey
from appliance.core.errors import InputError, OperatorError
from appliance.core.models import Model, Weights
from appliance.core.observations import Serving
from appliance.core.runtime import Runtime
from appliance.core.settings import Settings
from appliance.core.wording import size_text
from appliance.core.workload import Workload
from appliance.gguf.shape import BITS_PER_WEIGHT, ContextParams, Shape

_DESKTOP_BYTES = 2 * 2**30  # VRAM that a screen, the driver and our own context take, and that nobody can free
_CLEARLY_SLOWER = 1.25
_CUDA_DEVICES = ("CUDA", "ROCm", "MUSA")  # the three share their kernels
_LEAST_USEFUL_CONTEXT = 1024


@dataclass(frozen=True)
class Plan:
    machine: Machine  # as it was when the plan was made
    timed: Placement | None  # None: the model has no such calls
    batched: Placement | None

    @property
    def needs_reloads(self) -> bool:
        return bool(self.timed and self.batched and self.timed.offload != self.batched.offload)

    @property
    def loaded(self) -> Placement:
        """The placement to load, in a plan that needs no reloads."""
        placement = self.batched or self.timed
        assert placement
        return placement

    def placement(self, *, timed: bool) -> Placement | None:
        return self.timed if timed else self.batched

    def for_one_load(self, *, timed: bool) -> "Plan":
        """Drops the other kind of call, if that needs another offload."""
        if not self.needs_reloads:
            return self
        return replace(self, batched=None) if timed else replace(self, timed=None)


@dataclass(frozen=True)
class Crowding:
    """Other programs hold so much VRAM that a model is clearly slower for it."""

    held_bytes: int
    alone: Offload  # where it would run without them
    slowdown: float

    def __str__(self) -> str:
        return f"other programs hold {size_text(self.held_bytes)} of VRAM"


class Planner:
    """Checks and places one local model of a run."""

    def __init__(self, model: Model, shape: Shape, settings: Settings) -> None:
        assert isinstance(model.source, Weights)
        self.model, self.runtime, self.shape = model, model.source.runtime, shape
        most = model.context or shape.trained_context
        thinking = model.generation.thinking_tokens + model.judging.thinking_tokens
        self._batch_context = min(settings.longest_call_tokens + thinking, most)
        self._timed_call_context = min(settings.speed.longest_call_tokens, most)
        self.is_timed = settings.is_timed(model)
        self.use_context = min(settings.fidelity.use_context, most)
        self._context_limit = "trained" if most == shape.trained_context else "key"

    def machine(self, survey: Survey, without: Collection[str] = ()) -> Machine:
        """Adds the cards of the model's rpc-servers to this machine's."""
        remote = [card for server in self.runtime.rpc if server not in without for card in survey.cards_behind(server)]
        return replace(survey.machine, cards=(*survey.machine.cards, *remote))

    def placer(self, survey: Survey, machine: Machine) -> Placer:
        return Placer(self.shape, self.runtime, self._allowed(machine), survey.measure)

    def _allowed(self, machine: Machine) -> Machine:
        if (numbers := self.runtime.gpus) is None:
            return machine
        if unknown := set(numbers) - {card.index for card in machine.cards if not card.server}:
            raise InputError(
                f"{self.model.name} asks for GPU {min(unknown)}, which llama.cpp cannot use. Run: appliance doctor"
            )
        return replace(machine, cards=tuple(card for card in machine.cards if card.server or card.index in numbers))

    def plan(
        self,
        survey: Survey,
        machine: Machine,
        workload: Workload,
        limits: Mapping[bool, Mapping[Card, int]] | None = None,
        timed: Placement | None = None,
    ) -> Plan:
        """`limits` caps each card's free bytes, for timed (True) and batched calls. A given `timed` is kept."""
        batched, limits = None, limits or {}
        if not timed and workload.has(timed=True):
            timed = self._for_timing(survey, _limited(machine, limits.get(True, {})))
        if workload.has(timed=False) or not timed:
            placer = self.placer(survey, limited := _limited(machine, limits.get(False, {})))
            if not (batched := placer.batched(self._batch_context, workload, timed.offload if timed else None)):
                raise self._refusal(survey, limited, self._batch_context)
        return Plan(machine, timed, batched)

    def _for_timing(self, survey: Survey, machine: Machine) -> Placement:
        """Places one sequence as a user would run it, at `use_context` if that fits."""
        least = self._timed_call_context
        if not (placement := self._longest(survey, machine, max(self.use_context, least), least)):
            raise self._refusal(survey, machine, least)
        return placement

    def _longest(self, survey: Survey, machine: Machine, wanted: int, least: int) -> Placement | None:
        """Halves the wanted context until it fits, down to `least`."""
        contexts = [*(wanted >> n for n in range(wanted.bit_length()) if wanted >> n > least), min(least, wanted)]
        return next(filter(None, map(self.placer(survey, machine).single, contexts)), None)

    def check(self, survey: Survey) -> None:
        """Refuses a model that cannot run as asked. It needs no rehearsal, so it is quick."""
        name, layers = self.model.name, self.shape.layers
        if self.runtime.n_cpu_moe and not any(layer.experts for layer in layers):
            raise InputError(f"{name} has no experts, so `n_cpu_moe` would do nothing. Remove the key.")
        has_kv_cache = any(layer.kv_values for layer in layers) or not any(layer.state_bytes for layer in layers)
        if self.runtime.cache_type != Runtime.cache_type and not has_kv_cache:
            raise InputError(f"{name} has only recurrent state, so `cache_type` would do nothing. Remove the key.")
        if self.runtime.variant and (reason := survey.objection(self.shape, self.runtime)):
            raise InputError(f"llama.cpp cannot run {name} with {self.runtime.variant}: {reason}. Remove the key.")
        machine = self.machine(survey)
        if not (placement := self.placer(survey, machine).single(self._batch_context)):
            raise self._refusal(survey, machine, self._batch_context)
        on_cuda = any(card.device.startswith(_CUDA_DEVICES) for card in placement.offload.cards)
        if self.runtime.cache_type == "iq4_nl" and on_cuda:
            raise InputError(
                f"{name} asks for an iq4_nl cache, for which this GPU has no flash attention, so attention would run "
                'on the CPU. Take cache_type = "q4_0", which is as small.'
            )
        if self.is_timed:
            self._for_timing(survey, machine)

    def serving(self, survey: Survey, machine: Machine, limits: Mapping[Card, int]) -> Serving:
        """Says how a user would run it alone, within the `limits` of its timed calls."""
        placement = self._longest(survey, _limited(machine, limits), self.use_context, _LEAST_USEFUL_CONTEXT)
        context = placement.params.n_ctx if placement else self.use_context
        return Serving(
            fits=bool(placement and placement.fits and context == self.use_context),
            device=placement.offload.device if placement else None,
            n_cpu_moe=placement.offload.n_cpu_moe if placement else None,
            context=context,
            context_limit=self._context_limit if context == self.use_context else "memory",
            flags=[*placement.offload.flags(machine), *self.runtime.server_flags] if placement else [],
        )

    def crowding(self, survey: Survey, machine: Machine, *, timed: bool) -> Crowding | None:
        """Returns None if other programs hardly slow the model, or its keys fix the placement."""
        freed, held_bytes = self._without_other_programs(machine)
        if not held_bytes or self.runtime.gpu_layers is not None or self.runtime.n_cpu_moe is not None:
            return None
        context = max(self.use_context, self._timed_call_context) if timed else self._batch_context
        placer = self.placer(survey, machine)
        if not (alone := self.placer(survey, freed).single(context)) or not (now := placer.single(context)):
            return None
        slowdown = placer.pace(now.offload).step_seconds() / placer.pace(alone.offload).step_seconds()
        return Crowding(held_bytes, alone.offload, slowdown) if slowdown > _CLEARLY_SLOWER else None

    def check_timing(self, survey: Survey, machine: Machine) -> None:
        """Refuses timings that would say more about another program than about the model."""
        if crowding := self.crowding(survey, machine, timed=True):
            now = self._for_timing(survey, machine).offload
            raise OperatorError(
                f"{self.model.name} would be timed on {now} instead of {crowding.alone}, because {crowding}. "
                f"Stop them. Or accept that in a new run, with gpu_layers = {now.gpu_layers} on the model."
            )

    def _without_other_programs(self, machine: Machine) -> tuple[Machine, int]:
        """Returns the machine as it would be without them, and the VRAM that they hold."""
        cards = [card for card in self._allowed(machine).cards if not (card.server or card.shares_ram)]
        held = {card: used for card in cards if (used := card.total_bytes - card.free_bytes) > _DESKTOP_BYTES}
        return _with_free(machine, {card: card.total_bytes - _DESKTOP_BYTES for card in held}), sum(held.values())

    def _refusal(self, survey: Survey, machine: Machine, context: int) -> InputError:
        """Says why nothing was found, and what would fit."""
        name, shape, machine = self.model.name, self.shape, self._allowed(machine)
        freed, held_bytes = self._without_other_programs(machine)
        if held_bytes and self.placer(survey, freed).single(context):
            return InputError(
                f"{name} does not fit while other programs hold {size_text(held_bytes)} of VRAM. Stop them."
            )
        unpinned = replace(self.runtime, gpu_layers=None, n_cpu_moe=None)
        placer = Placer(shape, unpinned, machine, survey.measure)
        if automatic := placer.single(context):
            keys = {key: getattr(self.runtime, key) for key in ("gpu_layers", "n_cpu_moe")}
            asked = " and ".join(f"{key} = {value}" for key, value in keys.items() if value is not None)
            found = f"what fits is: {automatic.offload}" if machine.cards else "this build of llama.cpp finds no GPU"
            return InputError(f"{name} asks for {asked}, but {found}. Remove the key, or run: appliance doctor")
        options = []
        shorter = (context >> n for n in range(1, 20) if context >> n >= _LEAST_USEFUL_CONTEXT)
        if longest := next(filter(placer.single, shorter), None):
            options.append(f"a `context` of {longest:,}")
        for quant, bits in BITS_PER_WEIGHT.items():
            if Placer(smaller := shape.requantized(bits), unpinned, machine).single(context):
                options.append(f"{quant} (about {size_text(smaller.file_bytes)})")
                break
        needed = shape.bytes_in_one_memory(ContextParams(1, context, self.runtime))
        largest = f"The largest that would fit: {' or '.join(options)}." if options else "No quant of it would fit."
        return InputError(
            f"{name} needs {size_text(needed)} at a context of {context:,} tokens. Free here are "
            f"{size_text(machine.vram_bytes)} of VRAM and {size_text(machine.ram_bytes)} of RAM. {largest} "
            "Or free some memory, or add another machine's cards with `rpc`."
        )


def _limited(machine: Machine, limits: Mapping[Card, int]) -> Machine:
    return _with_free(machine, {card: min(card.free_bytes, limits[card]) for card in machine.cards if card in limits})


def _with_free(machine: Machine, free_bytes: Mapping[Card, int]) -> Machine:
    cards = (replace(card, free_bytes=free_bytes.get(card, card.free_bytes)) for card in machine.cards)
    return replace(machine, cards=tuple(cards))
