"""Runs us and a peer alternately, so that a noisy machine slows both alike."""

import time
from collections.abc import Callable, Iterator, Sequence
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
    peer_spread: float | None = None


@dataclass(frozen=True)
class Timing:
    load_s: float
    work_s: float


@dataclass(frozen=True)
class Bench:
    scratch: Path
    repeats: int
    quick: bool = False
    thorough: bool = False

    def compare(self, name: str, ours: Callable[[], float], peer: Callable[[], float], target: float | None) -> Row:
        """Each side returns its seconds."""
        own, peers = zip(*((ours(), peer()) for _ in range(self.repeats)), strict=True)
        return compared(name, own, peers, target)


Suite = Callable[[Bench], Iterator[Row]]


def compared(name: str, own: Sequence[float], peers: Sequence[float], target: float | None) -> Row:
    spreads = [(max(each) - min(each)) / median(each) if len(each) > 1 else None for each in (own, peers)]
    return Row(name, median(own), median(peers), median(peers) / median(own), target, "s", *spreads)


def within(name: str, ours: float, limit: float, unit: str) -> Row:
    """Against a fixed limit in place of a peer."""
    return Row(name, ours, limit, limit / ours, 1.0, unit)


def seconds(work: Callable[[], object]) -> float:
    started_at = time.perf_counter()
    work()
    return time.perf_counter() - started_at
