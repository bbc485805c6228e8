"""The machine's processor and memory, through psutil."""

import platform
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil


def describe_host() -> dict[str, Any]:
    """Nothing that names the machine or its user: results get shared."""
    named = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "cpu": named[1] if named else platform.machine(),
        "cores": psutil.cpu_count(logical=False),
        "ram_bytes": psutil.virtual_memory().total,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }


class HostSampler:
    def __init__(self) -> None:
        psutil.cpu_percent()  # each reading covers the time since the one before

    def sample(self, worker_pid: int | None) -> dict[str, float | None]:
        memory, worker_bytes = psutil.virtual_memory(), None
        with suppress(psutil.Error):
            worker_bytes = psutil.Process(worker_pid).memory_info().rss or None if worker_pid else None
        return {
            "cpu_percent": psutil.cpu_percent(),
            "ram_used_bytes": memory.total - memory.available,
            "model_ram_bytes": worker_bytes,
        }
