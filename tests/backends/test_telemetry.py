"""Real runs of tiny models, beside a stand-in for NVML that shows the two simulated cards."""

import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pynvml
import pytest

from appliance.backends import doctor, machine_backend
from appliance.backends.llama.process import start_worker
from appliance.backends.telemetry.nvml import Nvml
from tests.support.cli import write_battle
from tests.support.runs import run_here

GIB = 2**30


class Cards:
    """Each holds 1 GiB when idle, and 3 GiB more for every worker that has put a model on it."""

    def __init__(self, monkeypatch):
        self.total, self.reasons, self.busy, self.most_at_once = 24 * GIB, 0x4, [80], 0
        self.functions = {
            "nvmlInit": lambda: None,
            "nvmlDeviceGetCount": lambda: 2,
            "nvmlSystemGetDriverVersion": lambda: "600.1",
            "nvmlDeviceGetHandleByIndex": lambda index: index,
            "nvmlDeviceGetUUID": lambda card: f"GPU-card{card}",
            "nvmlDeviceGetName": lambda card: "Stand-in",
            # In another order than llama.cpp's, as with cards of two kinds.
            "nvmlDeviceGetPciInfo": lambda card: SimpleNamespace(domain=0, bus=2 - card, device=0),
            "nvmlDeviceGetMemoryInfo": self._memory,
            "nvmlDeviceGetUtilizationRates": lambda card: SimpleNamespace(gpu=90),
            "nvmlDeviceGetPowerUsage": lambda card: 200_000 if self._workers(card) else 20_000,
            "nvmlDeviceGetTotalEnergyConsumption": lambda card: time.monotonic() * 200_000,
            "nvmlDeviceGetTemperatureV": lambda card, sensor: 70,
            "nvmlDeviceGetTemperature": lambda card, sensor: 71,
            "nvmlDeviceGetClockInfo": lambda card, clock: 1800,
            "nvmlDeviceGetCurrentClocksEventReasons": lambda card: self.reasons,
            "nvmlDeviceGetCurrentClocksThrottleReasons": lambda card: self.reasons,
            "nvmlDeviceGetProcessUtilization": lambda card, since: [
                SimpleNamespace(pid=n, smUtil=u) for n, u in enumerate(self.busy)
            ],
        }
        self._loaded = []
        monkeypatch.setattr(machine_backend, "start_worker", self._start_worker)
        for name in self.functions:
            assert hasattr(pynvml, name)
            monkeypatch.setattr(pynvml, name, lambda *arguments, name=name: self._call(name, arguments))

    def _call(self, name, arguments):
        if name not in self.functions:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return self.functions[name](*arguments)

    @asynccontextmanager
    async def _start_worker(self, load):
        self._loaded.append(devices := [card.device for card in load.offload.cards])
        self.most_at_once = max(self.most_at_once, len(self._loaded))
        async with start_worker(load) as worker:
            yield worker
        self._loaded.remove(devices)

    def _workers(self, card):
        return sum(f"SIM{1 - card}" in devices for devices in self._loaded)

    def _memory(self, card):
        used = GIB + 3 * GIB * self._workers(card)
        return SimpleNamespace(total=self.total, used=used, free=self.total - used)


@pytest.fixture
def cards(monkeypatch, simulate):
    simulate(23000, 23000)
    return Cards(monkeypatch)


def timed(models):
    file = write_battle(models, speed={"runs": 2, "max_tokens": 200})
    return run_here([str(file)], "speed")


def gpu_marks(result):
    return [mark for mark in result["speed"][0]["marks"] if "GPU" in mark]


def test_peaks_energy_and_idle_draw_are_tied_to_the_models_own_card(cards, tiny_field):
    result = timed([{**tiny_field[0], "gpus": [1]}])
    telemetry, [speed], [model] = result["telemetry"], result["speed"], result["models"]
    assert model["gpu_uuids"] == ["GPU-card1"] and result["hardware"]["driver"] == "600.1"
    assert telemetry["idle_power_w"] == 40 and gpu_marks(result) == []
    [own] = telemetry["models"]
    assert (own["peak_vram_bytes"], own["peak_power_w"], own["peak_temperature_c"]) == (3 * GIB, 200, 70)
    assert own["energy_j"] >= speed["joules_per_token"] * speed["output_tokens"] >= 200 * min(speed["latencies_s"])
    point = next(point for point in telemetry["series"] if point["model"] == "llama")
    assert (point["phase"], point["sm_clock_mhz"], point["throttle_reasons"]) == ("speed", 1800, ["power cap"])


def test_timings_are_marked_when_the_card_throttles_or_another_process_loads_it(cards, tiny_field):
    cards.reasons, cards.busy = 0x20, [60, 40]
    result = timed(tiny_field[:1])
    assert gpu_marks(result) == ["another process used the GPU", "the GPU throttled"]
    assert any("the GPU throttled" in warning for warning in result["warnings"])


def test_each_call_may_be_unsupported_and_its_value_is_then_not_measured_and_never_zero(cards):
    whole = vars(Nvml().read()[0])
    for name in list(cards.functions):
        function = cards.functions.pop(name)
        for gpu in Nvml().read()[:1]:
            changed = {key: value for key, value in vars(gpu).items() if value != whole[key] and key != "energy_j"}
            assert set(changed.values()) <= {None} or changed == {"temperature_c": 71}, name
        cards.functions[name] = function


def test_a_run_goes_on_where_nvml_can_read_nothing(cards, tiny_field):
    cards.functions = dict(list(cards.functions.items())[:6])
    result = timed(tiny_field[:1])
    assert result["speed"][0]["n"] == 2 and result["speed"][0]["joules_per_token"] is None
    assert [result["telemetry"]["models"][0][key] for key in ("peak_vram_bytes", "energy_j")] == [None, None]


def test_models_that_fit_on_cards_of_one_kind_are_loaded_side_by_side(cards, tiny_field):
    result = timed(tiny_field)
    assert cards.most_at_once == 2
    assert {model["gpu_uuids"][0] for model in result["models"]} == {"GPU-card0", "GPU-card1"}


def test_all_models_are_timed_on_the_same_kind_of_card(cards, tiny_field, simulate):
    simulate(11500, 23000)
    assert {model["gpu_uuids"][0] for model in timed(tiny_field)["models"]} == {"GPU-card0"}
    assert cards.most_at_once == 1


def test_a_card_that_is_hidden_from_the_engine_is_neither_used_nor_measured(cards, tiny_field, simulate):
    simulate(23000)
    result = timed(tiny_field[:1])
    assert [gpu["uuid"] for gpu in result["hardware"]["gpus"]] == result["models"][0]["gpu_uuids"] == ["GPU-card1"]


def test_doctor_spots_a_cpu_only_build_on_a_gpu_machine_and_prints_the_command(cards, monkeypatch, simulate):
    simulate()
    monkeypatch.setattr(doctor, "is_cpu_wanted", lambda: False)
    monkeypatch.setattr(doctor, "gpu_backend", lambda: None)
    [engine] = [finding for finding in doctor.examine() if finding.subject == "Engine"]
    assert "CPU only" in engine.found
    assert (
        'CMAKE_ARGS="-DGGML_CUDA=on -DGGML_RPC=on"' in engine.fix
        and "--no-cache-dir" in engine.fix
        and "llama-cpp-python==" in engine.fix
    )
