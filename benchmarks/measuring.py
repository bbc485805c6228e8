"""How true the timings are, and what measuring costs."""

import time
from collections.abc import Iterator
from datetime import date

import numpy as np

from appliance.backends.machine_backend import MachineBackend
from appliance.core.settings import Settings
from appliance.scheduler.record import Record
from benchmarks.commands import timed_by_appliance
from benchmarks.timing import Bench, Row, seconds, within
from tests.support.chat import ChatServer, completion, is_own, stream

_FIRST_S = 0.1
_WRITING_S = [0.1 + 0.02 * run for run in range(10)]
_SAMPLES = 200


def suite(bench: Bench) -> Iterator[Row]:
    delays = iter(_WRITING_S)

    def with_known_delays(exchange, body) -> bool:
        def events():
            _, first, *rest = completion("some words")
            yield first
            time.sleep(0 if is_own(body) else next(delays))
            yield from rest

        stream(exchange, events())
        return True

    with ChatServer(with_known_delays, _FIRST_S) as server:
        [row] = timed_by_appliance(bench.scratch, [server.model("known")], runs=len(_WRITING_S))["speed"]
    truth = {"ttft_p50_s": 0, "p50_s": np.percentile(_WRITING_S, 50), "p95_s": np.percentile(_WRITING_S, 95)}
    for key, writing_s in truth.items():
        yield within(f"error-of-{key}", float(1000 * abs(row[key] - _FIRST_S - writing_s)), 10, "ms")

    # A sample is taken once a second. Its whole duration counts, as if it stopped the model.
    rig = MachineBackend(Settings(models=()), date.today())
    with Record(bench.scratch / "record.sqlite") as record:
        spent_s = seconds(lambda: [record.add_sample(None, None, rig.sample()[None]) for _ in range(_SAMPLES)])
    yield within("telemetry-share", 100 * spent_s / _SAMPLES, 1, "%")
