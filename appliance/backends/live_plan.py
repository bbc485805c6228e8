"""Updates one model's plan during a run, as free memory changes and rpc-servers go away."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from appliance.backends.llama.estimate import Pace
from appliance.backends.llama.hardware import CARD_RESERVE_BYTES, Card, Machine
from appliance.backends.llama.placement import Placement
from appliance.backends.llama.process import DeviceFault
from appliance.backends.machine import Survey, Unreachable
from appliance.backends.planning import Plan, Planner
from appliance.backends.telemetry.host import available_ram_bytes
from appliance.core.errors import InputError, OperatorError
from appliance.core.observations import Serving
from appliance.core.workload import Workload

_NOTICEABLE_BYTES = 256 * 2**20  # a smaller change keeps the plan, so that timings can be pooled
_FIRST_STEP_BYTES = 512 * 2**20
_MOST_FAULTS_IN_A_ROW = 8


@dataclass(frozen=True)
class _Fault:
    error: DeviceFault
    placement: Placement
    timed: bool


class LivePlan:
    def __init__(self, planner: Planner, workload: Workload) -> None:
        self.planner = planner
        self.plan: Plan | None = None
        self.serving: Serving | None = None
        self._workload = workload
        self._has_loaded = self._was_timed = False
        self._limits: dict[bool, dict[Card, int]] = {True: {}, False: {}}  # as in Planner.plan
        self._fault: _Fault | None = None
        self._faults_in_a_row = 0

    def replan(self, survey: Survey, machine: Machine) -> None:
        # Timings from different placements cannot be pooled, so the timed placement stays while it fits.
        kept = self.plan.timed if self.plan and self._was_timed else None
        kept = kept if kept and kept.usage.fits_into(machine, CARD_RESERVE_BYTES // 2) else None
        self.plan = self.planner.plan(survey, machine, self._workload, self._limits, kept)
        if not kept:
            self.serving = self.planner.serving(survey, machine, self._limits[True])

    def note_fault(self, placement: Placement, fault: DeviceFault, *, timed: bool, progressed: bool) -> None:
        """`progressed` says that the load finished some call first."""
        self._fault = _Fault(fault, placement, timed)
        self._was_timed &= not timed
        self._faults_in_a_row = 1 if progressed else self._faults_in_a_row + 1
        if not placement.offload.cards or fault.out_of_ram or self._faults_in_a_row >= _MOST_FAULTS_IN_A_ROW:
            remedy = "Free some memory, or take a smaller file." if fault.out_of_memory else "See that server's log."
            raise OperatorError(f"{self.planner.model.name} {fault}. {remedy}") from fault

    def refresh(self, *, timed: bool) -> str | None:
        """Checks the machine before a load. Returns a warning if the model now gets less."""
        name, before, fault, self._fault = self.planner.model.name, self.plan, self._fault, None
        has_cards = not before or before.machine.cards or self.planner.runtime.rpc
        if before and not has_cards and _still_holds(before, replace(before.machine, ram_bytes=available_ram_bytes())):
            return None
        with Survey() as survey:
            lost = self._lost_servers(survey)
            machine = self.planner.machine(survey, without=lost)
            cause = str(fault.error) if fault else None
            if lost:
                cause = f"lost the rpc-server {', '.join(lost)}"
            elif fault and fault.error.out_of_memory and fault.placement.usage.fits_into(machine):
                self._step_down(fault)  # it should have fitted, so llama.cpp needs more than it counts
            if fault or not before or not _still_holds(before, machine):
                try:
                    self.replan(survey, machine)
                except InputError as error:  # it fitted when the run began
                    raise OperatorError(f"{name} {cause}. {error}" if cause else str(error)) from error
            assert self.plan
            if timed and lost and (not before or self._is_worse(before, timed)):
                self.plan = before
                raise next(iter(lost.values()))  # timings without those cards would mislead
            if timed:
                self.planner.check_timing(survey, machine)
                self._was_timed = True
            is_news, self._has_loaded = self.plan is not before or not self._has_loaded, True
            crowding = self.planner.crowding(survey, machine, timed=False) if is_news and not timed else None
        if before and not cause and self._is_worse(before, timed):
            cause = "found less memory free than before"
        went_on = f"went on with: {self.plan.placement(timed=timed)}"
        if cause:
            went_on = f"{cause}, and {went_on}"
        if crowding:
            return (
                f"{went_on}. That is some {crowding.slowdown:.2g} times slower than "
                f"{crowding.alone}, because {crowding}. Stop them, and its next load takes the card back"
            )
        return went_on if cause and self.plan is not before else None

    def _lost_servers(self, survey: Survey) -> dict[str, Unreachable]:
        lost = {}
        for server in self.planner.runtime.rpc:
            try:
                survey.cards_behind(server)
            except Unreachable as error:
                lost[server] = error
        return lost

    def _step_down(self, fault: _Fault) -> None:
        for card, used in fault.placement.usage.card_bytes.items():
            step = min(_FIRST_STEP_BYTES, used // 8) << (self._faults_in_a_row - 1)
            self._limits[fault.timed][card] = max(used - step + CARD_RESERVE_BYTES, 0)

    def _is_worse(self, before: Plan, timed: bool) -> bool:
        old, new = before.placement(timed=timed), self.plan and self.plan.placement(timed=timed)
        if not (old and new):
            return False
        was, now = (Pace(self.planner.shape, each.offload, cores=1).ram_bytes_per_token for each in (old, new))
        return now > was or new.params.slots < old.params.slots

    def beside_others(self, taken: Collection[Card], *, timed: bool) -> Plan | None:
        """Moves the plan wholly onto cards that no loaded model uses, or returns None.

        Timed calls move only to cards of the same kind, or the timings of two files could not be compared.
        """
        plan, placement = self.plan, self.plan and self.plan.placement(timed=timed)
        if self._fault or not plan or not placement or placement.offload.device != "gpu" or self.planner.runtime.rpc:
            return None
        numbers = self.planner.runtime.gpus
        free = [card for card in plan.machine.cards if card not in taken and (numbers is None or card.index in numbers)]
        moves: dict[Card, Card] = {}
        for card in placement.offload.cards:
            kind = card.name, card.total_bytes
            alike = (each for each in free if not timed or (each.name, each.total_bytes) == kind)
            if not (other := max(alike, key=lambda each: (each == card, each.free_bytes), default=None)):
                return None
            moves[card] = other
            free.remove(other)

        def moved(each: Placement | None) -> Placement | None:
            if not each or each.offload != placement.offload:
                return None
            usage = replace(each.usage, card_bytes={moves[card]: size for card, size in each.usage.card_bytes.items()})
            offload = replace(each.offload, cards=tuple(moves.values()))
            return replace(each, offload=offload, usage=usage) if usage.fits_into(plan.machine) else None

        beside = Plan(plan.machine, moved(plan.timed) if timed else None, moved(plan.batched))
        return beside if beside.placement(timed=timed) else None


def _still_holds(plan: Plan, now: Machine) -> bool:
    if plan.machine.cards != now.cards:
        return False
    changes = (abs(old.free_bytes - new.free_bytes) for old, new in zip(plan.machine.cards, now.cards, strict=True))
    needed = (each.usage.ram_bytes for each in (plan.timed, plan.batched) if each)
    return max(changes, default=0) < _NOTICEABLE_BYTES and max(needed) <= now.ram_bytes
