"""Looks over the machine, the engine, the keys and the disk, and says what to mend."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from appliance.backends.api.providers import PROVIDERS
from appliance.backends.llama.installed import gpu_backend
from appliance.backends.telemetry.host import describe_host
from appliance.backends.telemetry.nvml import Nvml
from appliance.core.errors import InputError
from appliance.core.wording import counted, size_text
from appliance.store.home import home
from appliance.store.layout import ggufs_of
from appliance.store.lock import read_lock

# In a process of its own: a CUDA build cannot even be imported without a driver.
_PROBE = "import json, appliance.backends.llama.native as n; print(json.dumps([n.engine_build(), n.gpus()]))"
_LITTLE_DISK_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Finding:
    subject: str
    found: str
    fix: str | None = None


def examine() -> list[Finding]:
    host, nvml = describe_host(), Nvml()
    gpus = nvml.read()
    findings = [
        Finding(
            "Machine", f"{host['cpu']}, {counted(host['cores'] or 1, 'core')}, {size_text(host['ram_bytes'])} of RAM"
        )
    ]
    for gpu in gpus:
        memory = (
            f"{size_text(gpu.free_bytes or 0)} of {size_text(gpu.total_bytes)} free"
            if gpu.total_bytes
            else "memory not measured"
        )
        findings.append(Finding(f"GPU {gpu.index}", f"{gpu.name}, {memory}, driver {nvml.driver}"))
    if not gpus:
        findings.append(Finding("GPU", "no NVIDIA GPU found"))
    keys = [provider.key_env for provider in PROVIDERS.values() if provider.key_env] + ["HF_TOKEN"]
    findings += [_engine(has_gpu=bool(gpus)), Finding("Keys set", ", ".join(filter(os.environ.get, keys)) or "none")]
    return [*findings, *_store()]


def _engine(*, has_gpu: bool) -> Finding:
    probe = subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True, text=True, check=False)
    if probe.returncode:
        return Finding("Engine", f"cannot be loaded: {probe.stderr.strip().splitlines()[-1:]}", _rebuild(cuda=has_gpu))
    build, usable = json.loads(probe.stdout.splitlines()[-1])
    if has_gpu and not gpu_backend():
        return Finding("Engine", f"built for the CPU only, so the GPU lies idle. {build}", _rebuild(cuda=True))
    if has_gpu and not usable:
        return Finding(
            "Engine", f"built for a GPU, but finds none. {build}", "Update the driver, and check CUDA_VISIBLE_DEVICES."
        )
    return Finding("Engine", build)


def _rebuild(*, cuda: bool) -> str:
    try:
        package = f"llama-cpp-python=={version('llama-cpp-python')}"
    except PackageNotFoundError:
        package = "llama-cpp-python"
    command = shlex.join(
        [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-cache-dir", "--no-deps", package]
    )
    toolkit = "Install the CUDA toolkit, put nvcc on PATH, then: " if cuda and not shutil.which("nvcc") else ""
    return f'{toolkit}CMAKE_ARGS="-DGGML_CUDA=on" {command}' if cuda else command


def _store() -> Iterator[Finding]:
    existing = next(folder for folder in (home(), *home().parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    usable = free > _LITTLE_DISK_BYTES and os.access(existing, os.W_OK)
    yield Finding(
        "Store",
        f"{home()}, {size_text(free)} free",
        None if usable else "Set APPLIANCE_HOME to a writable folder with room.",
    )
    try:
        lock = read_lock()
    except InputError as error:
        yield Finding("Lock", "cannot be read", str(error))
        return
    absent = sum(not all(file.present for file in ggufs_of(entry)) for entry in lock.values())
    yield Finding("Lock", f"{counted(len(lock), 'model')} locked" + f", {absent} not pulled yet" * bool(absent))
