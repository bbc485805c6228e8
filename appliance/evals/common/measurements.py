"""What the record says about each model: its calls, its loads, and where it really ran."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from appliance.core.calls import OWN_PHASES, phase_of
from appliance.core.models import Model, Weights
from appliance.evals.common.endpoint_facts import endpoint_facts
from appliance.evals.speed.method import DEEP_PHASE, PHASE
from appliance.scheduler.record import Record

Row = dict[str, Any]

_SETUP = ("engine", "device", "gpus", "gpu_layers", "n_cpu_moe", "cpu_tensors", "threads")
_WHERE_IT_RAN = (
    *("device", "placement", "gpus", "gpu_uuids", "vram_before_bytes"),
    *("gpu_layers", "layers", "n_cpu_moe", "threads", "context"),
)


class Measurements:
    def __init__(self, record: Record) -> None:
        self.all_calls = record.calls()
        self.calls = [call for call in self.all_calls if phase_of(call.key) not in OWN_PHASES]
        self.loads = record.loads()
        self._sittings = [asdict(host) for host in record.attempts()]
        self._usage: dict[str, Row] = {
            k: {a: b for a, b in vars(v).items() if (a, b) != ("flags", None)}
            for k, v in (record.serving() or {}).items()
        }

    def facts_of(self, model: Model) -> list[Row]:
        return [asdict(load.facts) for load in self.loads if load.model == model.name]

    def timed_facts_of(self, model: Model) -> list[Row]:
        """Of the loads that its timed calls ran in."""
        timed = {c.load_id for c in self.calls if c.model == model.name and phase_of(c.key) in (PHASE, DEEP_PHASE)}
        return [asdict(load.facts) for load in self.loads if load.id in timed]

    def usage_of(self, model: Model) -> Row:
        """How it would run for its user: as planned, or as it was timed, if running out of memory changed that."""
        timed = (self.timed_facts_of(model) or [{}])[-1].get("for_its_user") or {}
        timed.pop("path", None)
        can_reason = {"can_reason": any(facts.get("can_reason") for facts in self.facts_of(model))}
        return self._usage[model.name] | timed | can_reason if model.name in self._usage else {}

    @staticmethod
    def setup(facts: Row) -> str:
        """Equal for loads whose timings may be pooled."""
        return str([facts.get(key) for key in _SETUP])

    def describe(self, model: Model) -> Row:
        row = {
            "name": model.name,
            "id": model.identity,
            "families": list(model.families),
            "role": model.role,
            "sha256": [],
            "device": "api",
        }
        source, settings = (
            model.source,
            {"generation": vars(model.generation), "judging": vars(model.judging)},
        )
        if isinstance(source, Weights):
            loads = self.facts_of(model)
            last = (self.timed_facts_of(model) or loads or [{}])[-1]  # as its user would run it, if it was timed
            return (
                row
                | settings
                | {
                    "sha256": [file.sha256 for file in source.files],
                    "pinned": source.pinned,
                    "quant": source.quant,
                    "size_bytes": sum(file.size for file in source.files),
                    **{key: last.get(key) for key in _WHERE_IT_RAN},
                    "placements": list(dict.fromkeys(facts["placement"] for facts in loads if facts["placement"])),
                }
            )
        replies = [call.reply for call in self.calls if call.model == model.name]
        return row | settings | endpoint_facts(source, replies)

    def hardware(self) -> Row:
        engines = list(dict.fromkeys(load.facts.engine for load in self.loads if load.facts.engine))
        return {**(self._sittings[-1] if self._sittings else {}), "engines": engines}

    def load_counts(self) -> dict[str, int]:
        return dict(sorted(Counter(load.model for load in self.loads).items()))
