"""The machine's processor and memory, through psutil."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

import psutil

from appliance import __version__
from appliance.core.observations import Host, Readings


def describe_host() -> Host:
    named = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Host(
        appliance=__version__,
        cpu=named[1] if named else platform.machine(),
        cores=psutil.cpu_count(logical=False),
        ram_bytes=total_ram_bytes(),
        system=f"{platform.system()} {platform.machine()}",
        python=platform.python_version(),
    )


def physical_cores() -> int:
    """Counts those that this process may use. Hyperthreads slow llama.cpp down."""
    return min(psutil.cpu_count(logical=False) or 1, len(os.sched_getaffinity(0)))


def total_ram_bytes() -> int:
    return psutil.virtual_memory().total


def available_ram_bytes() -> int:
    return psutil.virtual_memory().available


def sample_host() -> Readings:
    memory = psutil.virtual_memory()
    return Readings(psutil.cpu_percent(), memory.total - memory.available)


def resident_bytes(pid: int) -> int | None:
    with suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss or None
    return None


def other_cpu_seconds(pid: int) -> float:
    """Returns the processor time that all other processes have used so far."""
    machine, own = psutil.cpu_times(), 0.0
    with suppress(psutil.Error):
        own = sum(psutil.Process(pid).cpu_times()[:2])
    return machine.user + machine.system + machine.nice - own
