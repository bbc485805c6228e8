"""The hardware's time series, and the peaks and energy that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass

from appliance.core.grouping import grouped
from appliance.core.models import Model
from appliance.core.observations import Observations, Sample
from appliance.stats.summaries import mean, peak, total

_MOST_POINTS = 2000  # in result.json; the record has them all


@dataclass(frozen=True)
class Moment:
    """One sample, with the loaded model's cards taken together."""

    t_s: float
    model: str | None
    phase: str | None
    cpu_percent: float | None
    ram_used_bytes: int | None
    model_ram_bytes: int | None
    model_vram_bytes: float | None
    vram_used_bytes: float | None
    power_w: float | None
    temperature_c: float | None
    utilization_percent: float | None
    sm_clock_mhz: float | None
    memory_clock_mhz: float | None
    throttle_reasons: list[str]


@dataclass(frozen=True)
class Peaks:
    model: str
    peak_ram_bytes: float | None
    peak_vram_bytes: float | None
    peak_power_w: float | None
    peak_temperature_c: float | None
    mean_cpu_percent: float | None
    mean_gpu_percent: float | None
    energy_j: float | None


@dataclass(frozen=True)
class Telemetry:
    samples: int
    peak_ram_used_bytes: float | None
    idle_power_w: float | None
    models: list[Peaks]
    series: list[Moment]


def telemetry_of(observed: Observations, models: Sequence[Model]) -> Telemetry:
    moments = [_moment(sample, observed.samples[0].at) for sample in observed.samples]
    by_model = grouped(moments, lambda moment: moment.model)
    return Telemetry(
        len(moments),
        peak(moment.ram_used_bytes for moment in moments),
        total(gpu.idle_power_w for host in observed.attempts[:1] for gpu in host.gpus),
        [_peaks(model, by_model[model.name], observed) for model in models if model.is_local],
        moments[:: 1 + len(moments) // _MOST_POINTS],
    )


def _moment(sample: Sample, started_at: float) -> Moment:
    gpus = sample.readings.gpus
    return Moment(
        t_s=round(sample.at - started_at, 2),
        model=sample.model,
        phase=sample.phase,
        **{name: value for name, value in vars(sample.readings).items() if name != "gpus"},
        vram_used_bytes=total(gpu.used_bytes for gpu in gpus),
        power_w=total(gpu.power_w for gpu in gpus),
        temperature_c=peak(gpu.temperature_c for gpu in gpus),
        utilization_percent=mean(gpu.utilization_percent for gpu in gpus),
        sm_clock_mhz=mean(gpu.sm_clock_mhz for gpu in gpus),
        memory_clock_mhz=mean(gpu.memory_clock_mhz for gpu in gpus),
        throttle_reasons=sorted({reason for gpu in gpus for reason in gpu.throttle_reasons or []}),
    )


def _peaks(model: Model, moments: list[Moment], observed: Observations) -> Peaks:
    return Peaks(
        model.name,
        peak(each.model_ram_bytes for each in moments),
        peak(each.model_vram_bytes for each in moments),
        peak(each.power_w for each in moments),
        peak(each.temperature_c for each in moments),
        mean(each.cpu_percent for each in moments),
        mean(each.utilization_percent for each in moments),
        # A load that was cut short has no reading, and then the sum is unknown.
        total(facts.energy_j for facts in observed.loads_of(model)),
    )
