"""NVIDIA GPUs, through NVML. Any value may be unsupported; it is then None, never 0, and the run goes on."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import pynvml

from appliance.core.observations import GpuReading

_THROTTLE_REASONS = {0x4: "power cap", 0x8: "slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_BUSY_PERCENT = 5


def _read(*ways: Callable[[], Any]) -> Any:
    """Returns the first result that works, since NVML renames functions between drivers."""
    for way in ways:
        with suppress(pynvml.NVMLError, AttributeError):
            return way()
    return None


class Nvml:
    def __init__(self) -> None:
        count = _read(lambda: (pynvml.nvmlInit(), pynvml.nvmlDeviceGetCount())[1]) or 0
        self.driver: str | None = _read(pynvml.nvmlSystemGetDriverVersion) if count else None
        self._devices = []
        for index in range(count):
            with suppress(pynvml.NVMLError):
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                self._devices.append((index, pynvml.nvmlDeviceGetUUID(handle), handle))

    def keep_to(self, uuids: Iterable[str | None]) -> None:
        """Drops the other cards. NVML also sees those that CUDA_VISIBLE_DEVICES hides."""
        wanted = set(uuids)
        self._devices = [device for device in self._devices if device[1] in wanted] or self._devices

    def read(self) -> list[GpuReading]:
        return [_reading(*device) for device in self._devices]


def _reading(index: int, uuid: str, handle: object) -> GpuReading:
    memory = _read(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle))
    pci = _read(lambda: pynvml.nvmlDeviceGetPciInfo(handle))
    bits = _read(
        lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle),
        lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle),
    )
    processes = _read(lambda: pynvml.nvmlDeviceGetProcessUtilization(handle, int((time.time() - 1) * 1e6)))
    return GpuReading(
        index=index,
        uuid=uuid,
        pci_id=pci and f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0",
        name=_read(lambda: pynvml.nvmlDeviceGetName(handle)),
        total_bytes=memory.total if memory else None,
        used_bytes=memory.used if memory else None,
        free_bytes=memory.free if memory else None,
        utilization_percent=_read(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu),
        power_w=_read(lambda: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000),
        energy_j=_read(lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000),
        temperature_c=_read(
            lambda: pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU),
            lambda: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
        ),
        sm_clock_mhz=_read(lambda: pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)),
        memory_clock_mhz=_read(lambda: pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_MEM)),
        throttle_reasons=None if bits is None else sorted({n for bit, n in _THROTTLE_REASONS.items() if bits & bit}),
        busy_processes=None if processes is None else len({p.pid for p in processes if p.smUtil >= _BUSY_PERCENT}),
    )
