"""llama-server at its best: prompts already tokenized and sorted for its cache, and slots tuned for each stage."""

import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import click
import httpx2

from appliance.backends.telemetry.host import physical_cores
from benchmarks.commands import ENGINE_TOOLS
from benchmarks.replay import Group, Job
from benchmarks.timing import Timing, seconds


@dataclass(frozen=True)
class Setup:
    slots: int
    unified: bool = False


_FOR_WRITING = (Setup(4), Setup(32), Setup(32, unified=True))
_FOR_JUDGING = (Setup(1), Setup(4))  # four give each answer in seat A a slot, whose cache then holds it


def tuned(group: Group) -> Setup:
    """Tries each setup. This is not part of the peer's time."""
    is_judging = group.jobs[0].is_reading or group.jobs[0].grammar
    costs = {setup: server_timing(group, setup).work_s for setup in (_FOR_JUDGING if is_judging else _FOR_WRITING)}
    click.echo(f"  {', '.join(f'{setup} {cost:.1f} s' for setup, cost in costs.items())}", err=True)
    return min(costs, key=costs.__getitem__)


def server_timing(group: Group, setup: Setup) -> Timing:
    """Each slot takes a stretch of the sorted prompts."""
    jobs, slots = sorted(group.jobs, key=lambda job: job.tokens), min(setup.slots, len(group.jobs))
    lanes = [jobs[slot * len(jobs) // slots : (slot + 1) * len(jobs) // slots] for slot in range(slots)]
    started_at = time.perf_counter()
    with _server(group, replace(setup, slots=slots)) as client, ThreadPoolExecutor(slots) as pool:
        load_s = time.perf_counter() - started_at
        work_s = seconds(lambda: list(pool.map(lambda n: [_ask(client, job, n) for job in lanes[n]], range(slots))))
    return Timing(load_s, work_s)


def _ask(client: httpx2.Client, job: Job, slot: int) -> None:
    body = {
        "prompt": job.tokens,
        "n_predict": job.length,
        "temperature": 0,
        "samplers": ["temperature"],
        "id_slot": slot,
    }
    body |= {"grammar": job.grammar} if job.grammar else {"n_probs": 20} if job.is_reading else {"ignore_eos": True}
    reply = (
        client.post("/completion", json=body | {"cache_prompt": True, "response_fields": ["timings"]})
        .raise_for_status()
        .json()
    )
    assert job.grammar or reply["timings"]["predicted_n"] == job.length


@contextmanager
def _server(group: Group, setup: Setup) -> Iterator[httpx2.Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    context = setup.slots * (max(len(job.tokens) + job.length for job in group.jobs) + 8)
    options = {"-m": group.path, "--port": port, "-t": physical_cores(), "-np": setup.slots, "-c": context}
    options |= {"--cache-ram": 0, "--fit": "off", "-ngl": 999, "--threads-http": setup.slots + 2}
    switches = ["--no-warmup", "--log-disable", "--kv-unified" if setup.unified else "--no-kv-unified"]
    command = [ENGINE_TOOLS / "llama-server", *(str(part) for pair in options.items() for part in pair), *switches]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False, verify=False) as client,
    ):
        try:
            while not _is_up(client):
                assert server.poll() is None, f"{command} ended"
                time.sleep(0.01)
            yield client
        finally:
            server.kill()


def _is_up(client: httpx2.Client) -> bool:
    with suppress(httpx2.TransportError):
        return client.get("/health").is_success
    return False
