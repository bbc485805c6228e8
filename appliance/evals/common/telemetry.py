"""The hardware's time series, and the peaks and energy that follow from it."""

from collections.abc import Sequence
from typing import Any

from appliance.core.models import Model
from appliance.core.observations import Sample
from appliance.scheduler.record import Record
from appliance.stats.summaries import mean, peak, total

_MOST_POINTS = 2000  # in result.json; the record has them all


def telemetry_of(record: Record, models: Sequence[Model]) -> dict[str, Any]:
    samples, loads, sittings = record.samples(), record.loads(), record.attempts()
    points = [_point(sample, samples[0].at) for sample in samples]
    rows = [
        {
            "model": model.name,
            **_summary([point for point in points if point["model"] == model.name]),
            # A load that was cut short has no reading, and then the sum is unknown.
            "energy_j": total(load.facts.energy_j for load in loads if load.model == model.name),
        }
        for model in models
        if model.is_local
    ]
    return {
        "samples": len(points),
        "peak_ram_used_bytes": peak(point["ram_used_bytes"] for point in points),
        "idle_power_w": total(gpu.idle_power_w for host in sittings[:1] for gpu in host.gpus),
        "models": rows,
        "series": points[:: 1 + len(points) // _MOST_POINTS],
    }


def _point(sample: Sample, started_at: float) -> dict[str, Any]:
    """A model's cards taken together."""
    gpus = [vars(gpu) for gpu in sample.readings.gpus]
    return {
        "t_s": round(sample.at - started_at, 2),
        "model": sample.model,
        "phase": sample.phase,
        **{
            key: getattr(sample.readings, key)
            for key in ("cpu_percent", "ram_used_bytes", "model_ram_bytes", "model_vram_bytes")
        },
        "vram_used_bytes": total(gpu["used_bytes"] for gpu in gpus),
        "power_w": total(gpu["power_w"] for gpu in gpus),
        "temperature_c": peak(gpu["temperature_c"] for gpu in gpus),
        **{key: mean(gpu[key] for gpu in gpus) for key in ("utilization_percent", "sm_clock_mhz", "memory_clock_mhz")},
        "throttle_reasons": sorted({reason for gpu in gpus for reason in gpu["throttle_reasons"] or []}),
    }


def _summary(points: list[dict[str, Any]]) -> dict[str, float | None]:
    return {
        "peak_ram_bytes": peak(point["model_ram_bytes"] for point in points),
        "peak_vram_bytes": peak(point["model_vram_bytes"] for point in points),
        "peak_power_w": peak(point["power_w"] for point in points),
        "peak_temperature_c": peak(point["temperature_c"] for point in points),
        "mean_cpu_percent": mean(point["cpu_percent"] for point in points),
        "mean_gpu_percent": mean(point["utilization_percent"] for point in points),
    }
