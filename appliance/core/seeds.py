"""Randomness that depends only on the run's seed and a key, never on what happened before."""

import hashlib
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def derive_seed(seed: int, key: str) -> int:
    """Returns 31 bits, which every server accepts."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{key}".encode()).digest()[:4]) >> 1


def shuffled(items: Iterable[T], seed: int, key: str, name: Callable[[T], str]) -> list[T]:
    """Shuffles into an order that does not depend on the order given."""
    return sorted(items, key=lambda item: (derive_seed(seed, f"{key}/{name(item)}"), name(item)))
