"""Runs us and a peer alternately, so that a noisy machine slows both alike."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median


@dataclass(frozen=True)
class Row:
    """Medians. A higher ratio is better."""

    name: str
    ours: float
    peer: float
    ratio: float
    target: float | None
    unit: str = "s"
    spread: float | None = None  # of our own runs: (slowest - fastest) / median


@dataclass(frozen=True)
class Bench:
    scratch: Path
    repeats: int

    def compare(self, name: str, ours: Callable[[], float], peer: Callable[[], float], target: float | None) -> Row:
        """Each side returns its seconds."""
        own, peers = zip(*((ours(), peer()) for _ in range(self.repeats)), strict=True)
        spread = (max(own) - min(own)) / median(own)
        return Row(name, median(own), median(peers), median(peers) / median(own), target, spread=spread)


Suite = Callable[[Bench], Iterator[Row]]


def within(name: str, ours: float, limit: float, unit: str) -> Row:
    """Against a fixed limit in place of a peer."""
    return Row(name, ours, limit, limit / ours, 1.0, unit)


def seconds(work: Callable[[], object]) -> float:
    started_at = time.perf_counter()
    work()
    return time.perf_counter() - started_at
