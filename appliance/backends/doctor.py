"""Checks the machine, the llama.cpp build, the API keys and the disk, and says what to fix."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from appliance.backends.api.providers import PROVIDERS
from appliance.backends.llama.hardware import Card
from appliance.backends.machine import Survey, is_cpu_wanted
from appliance.backends.telemetry.host import describe_host, total_ram_bytes
from appliance.backends.telemetry.nvml import Nvml
from appliance.core.errors import InputError, OperatorError
from appliance.core.llama_build import gpu_backend, rebuild_command
from appliance.core.wording import counted, size_text
from appliance.store.home import home
from appliance.store.layout import ggufs_of
from appliance.store.lock import read_lock

_LITTLE_DISK_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Finding:
    subject: str
    found: str
    fix: str | None = None


def examine() -> list[Finding]:
    host = describe_host()
    machine = f"{host.cpu}, {counted(host.cores or 1, 'core')}, {size_text(total_ram_bytes())} of RAM"
    keys = [provider.key_env for provider in PROVIDERS.values() if provider.key_env] + ["HF_TOKEN"]
    set_keys = Finding("Keys set", ", ".join(filter(os.environ.get, keys)) or "none")
    return [Finding("Machine", machine), *_gpus_and_engine(), set_keys, *_store()]


def _gpus_and_engine() -> Iterator[Finding]:
    cards: tuple[Card, ...] = ()
    nvml, trouble = Nvml(), None
    try:
        with Survey() as survey:
            build, cards = survey.build, survey.machine.cards
    except OperatorError as error:
        trouble = str(error)
    for card in cards:
        memory = f"{size_text(card.free_bytes)} of {size_text(card.total_bytes)} free"
        telemetry = f"driver {nvml.driver}" if card.uuid else "no telemetry"
        yield Finding(str(card), f"{card.name} ({card.device}), {memory}, {telemetry}")
    idle = [gpu for gpu in nvml.read() if all(gpu.uuid != card.uuid for card in cards)]
    for gpu in idle:
        yield Finding(f"GPU {gpu.index}", f"{gpu.name}, driver {nvml.driver}, not used by llama.cpp")
    if not cards and not idle:
        yield Finding("GPU", "none found")
    if trouble:
        yield Finding("Engine", "cannot be used", trouble)
    elif idle and not cards and not gpu_backend() and not is_cpu_wanted():
        found = f"built for the CPU only, so the GPU lies idle. {build.description}"
        yield Finding("Engine", found, rebuild_command("cuda"))
    else:
        yield Finding("Engine", build.description + ("" if build.supports_rpc else "; built without RPC"))


def _store() -> Iterator[Finding]:
    existing = next(folder for folder in (home(), *home().parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    usable = free > _LITTLE_DISK_BYTES and os.access(existing, os.W_OK)
    fix = None if usable else "Set APPLIANCE_HOME to a writable folder with room."
    yield Finding("Store", f"{home()}, {size_text(free)} free", fix)
    try:
        lock = read_lock()
    except InputError as error:
        yield Finding("Lock", "cannot be read", str(error))
        return
    absent = sum(not all(file.present for file in ggufs_of(entry)) for entry in lock.values())
    locked = f"{counted(len(lock), 'model')} locked"
    yield Finding("Lock", f"{locked}, {absent} not pulled yet" if absent else locked)
