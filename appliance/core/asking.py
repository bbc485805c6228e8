"""The primitives of a method: `ask` a model, run branches `together`, `begin` background work, and `tell` progress.

A method is an ordinary coroutine, but the scheduler steps it in place of an event loop, and so knows when every call
that can be made has been requested.
"""

import types
from collections.abc import Callable, Coroutine, Generator, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Generic, TypeVar, overload

from appliance.core.calls import Prompt, Reply
from appliance.core.grouping import grouped
from appliance.core.models import Model

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")
Asking = Coroutine[Any, Any, T]


@dataclass(frozen=True)
class Ask:
    key: str
    model: Model
    prompt: Prompt


@dataclass(frozen=True)
class Fork:
    branches: list[Asking[Any]]
    weights: Sequence[int] = ()  # in a rehearsal, the number of branches that each stands for


class Sampler:
    """Requests the random generator that draws a rehearsal's sample. Outside a rehearsal the answer is None."""


@dataclass(frozen=True, eq=False)
class Later(Generic[T]):
    """Background work. At least one branch must await its `result`, which raises whatever the work raised."""

    work: Asking[T]

    async def result(self) -> T:
        result: T = await _suspend(Join(self))
        return result


@dataclass(frozen=True)
class Join:
    later: Later[Any]


@dataclass(frozen=True)
class News:
    event: object


@dataclass(frozen=True)
class Unusable:
    """The event for a reply that the method cannot use. `--retry-failed` repeats its call."""

    key: str


Request = Ask | Fork | Sampler | Later[Any] | Join | News


@types.coroutine
def _suspend(request: Request) -> Generator[Request, Any, Any]:
    return (yield request)


async def ask(key: str, model: Model, prompt: Prompt) -> Reply:
    reply: Reply = await _suspend(Ask(key, model, prompt.with_system()))
    return reply


async def begin(work: Asking[T]) -> Later[T]:
    await _suspend(later := Later(work))
    return later


async def tell(event: object) -> None:
    """Sends an event to the progress display. It is not recorded, so a resumed run sends it again."""
    await _suspend(News(event))


async def for_each(
    items: Sequence[T], work: Callable[[T], Asking[U]], *, rehearsed: int, kind: Callable[[T], Hashable] = type
) -> list[U]:
    """Runs `work` on all items together, where each item costs about the same calls.

    A rehearsal runs about `rehearsed` of them. Each stands for its neighbours of the same `kind`, which get its result.
    """
    if len(items) <= rehearsed or not (sampler := await _suspend(Sampler())):
        return await together(map(work, items))
    by_kind = grouped(range(len(items)), lambda place: kind(items[place]))
    groups = []
    for places in by_kind.values():
        parts = min(len(places), max(1, rehearsed // len(by_kind)))
        groups += [places[a:b] for a, b in pairwise(len(places) * part // parts for part in range(parts + 1))]
    fork = Fork([work(items[sampler.choice(group)]) for group in groups], [len(group) for group in groups])
    results = {place: result for group, result in zip(groups, await _suspend(fork), strict=True) for place in group}
    return [results[place] for place in range(len(items))]


async def is_rehearsal() -> bool:
    """Tells a method that its replies are made up, in case they would change what it asks."""
    return await _suspend(Sampler()) is not None


@overload
async def together(branches: Iterable[Asking[T]], /) -> list[T]: ...
@overload
async def together(first: Asking[T], second: Asking[U], /) -> tuple[T, U]: ...
@overload
async def together(first: Asking[T], second: Asking[U], third: Asking[V], /) -> tuple[T, U, V]: ...
async def together(*branches: Any) -> Any:
    """Runs branches concurrently, and returns their results in the order given.

    The first exception is raised here at once, and abandons the other branches and any work that they began.
    """
    if len(branches) == 1:
        return await _suspend(Fork(list(branches[0])))
    return tuple(await _suspend(Fork(list(branches))))
