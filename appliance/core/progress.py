"""How the store tells of slow work without knowing about terminals."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Advance = Callable[[int], None]
ByteProgress = Callable[[str, int | None], AbstractContextManager[Advance]]
"""Opens a task with a description and a size in bytes, if it has one."""


def silent(description: str, total_bytes: int | None) -> AbstractContextManager[Advance]:
    return nullcontext(lambda _: None)
