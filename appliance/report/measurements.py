"""Speed, memory, placement and cost, derived from the record alone."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from appliance.core.calls import OWN_PHASES, Reply, phase_of
from appliance.core.models import Model, Weights
from appliance.engine.record import Record
from appliance.methods import speed
from appliance.stats.summaries import mean, peak, percentile

Row = dict[str, Any]

_SETUP = ("engine", "device", "gpus", "gpu_layers", "threads")


class Measurements:
    def __init__(self, record: Record, models: Sequence[Model]) -> None:
        self._models = models
        self.all_calls = record.calls()
        self.calls = [call for call in self.all_calls if phase_of(call.key) not in OWN_PHASES]
        self._loads = record.loads()
        self._samples = record.samples()
        self._sittings = record.sittings()

    def facts_of(self, model: Model) -> list[Row]:
        return [load.facts for load in self._loads if load.model == model.name]

    def describe(self, model: Model) -> Row:
        row = {
            "name": model.name,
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
            last = (self.facts_of(model) or [{}])[-1]
            return (
                row
                | settings
                | {
                    "sha256": [file.sha256 for file in source.files],
                    "pinned": source.pinned,
                    "quant": source.quant,
                    "size_bytes": sum(file.size for file in source.files),
                    **{key: last.get(key) for key in ("device", "gpu_layers", "layers", "threads", "context")},
                }
            )
        replies = [call.reply for call in self.calls if call.model == model.name]
        sent = [reply.details["sent"] for reply in replies if "sent" in reply.details]
        return {
            **row,
            **settings,
            "provider": source.provider,
            "model": source.model,
            "served_by": sorted({reply.details.get("served_by") for reply in replies} - {None, ""}),
            "sent": list({str(each): each for each in sent}.values()),
        }

    def setups_of(self, model: Model) -> int:
        return len({str([facts.get(key) for key in _SETUP]) for facts in self.facts_of(model)})

    def speed_of(self, model: Model) -> Row:
        setups = {load.id: [load.facts.get(key) for key in _SETUP] for load in self._loads}
        timed = [
            c for c in self.calls if c.model == model.name and phase_of(c.key) == speed.PHASE and not c.reply.failure
        ]
        # Timings from another engine build or placement are not pooled.
        replies = [c.reply for c in timed if setups.get(c.load_id or 0) == setups.get(timed[-1].load_id or 0)]
        return {
            "model": model.name,
            "n": len(replies),
            "p50_s": percentile((reply.latency_s for reply in replies), 50),
            "p95_s": percentile((reply.latency_s for reply in replies), 95),
            "ttft_p50_s": percentile((reply.first_token_s for reply in replies), 50),
            "tokens_per_s": percentile(map(_tokens_per_s, replies), 50),
            "output_tokens": percentile((reply.output_tokens for reply in replies if not reply.estimated), 50),
            "load_s": percentile((facts.get("load_s") for facts in self.facts_of(model)), 50),
        }

    def hardware(self) -> Row:
        engines = list(dict.fromkeys(load.facts["engine"] for load in self._loads if "engine" in load.facts))
        gpus: list[str] = next((load.facts["gpus"] for load in self._loads if load.facts.get("gpus")), [])
        return {**(self._sittings[-1] if self._sittings else {}), "gpus": gpus, "engines": engines}

    def telemetry(self) -> Row:
        def readings(name: str, model: Model | None = None) -> list[float | None]:
            return [s.readings.get(name) for s in self._samples if model is None or s.model == model.name]

        return {
            "samples": len(self._samples),
            "peak_ram_used_bytes": peak(readings("ram_used_bytes")),
            "models": [
                {
                    "model": model.name,
                    "peak_ram_bytes": peak(readings("model_ram_bytes", model)),
                    "mean_cpu_percent": mean(readings("cpu_percent", model)),
                }
                for model in self._models
                if model.is_local
            ],
        }

    def loads(self) -> dict[str, int]:
        return dict(sorted(Counter(load.model for load in self._loads).items()))


def _tokens_per_s(reply: Reply) -> float | None:
    """The pace of writing, from the first token to the last."""
    if reply.estimated or reply.latency_s is None or reply.first_token_s is None or (reply.output_tokens or 0) < 2:
        return None
    writing_s = reply.latency_s - reply.first_token_s
    return ((reply.output_tokens or 0) - 1) / writing_s if writing_s > 0 else None
