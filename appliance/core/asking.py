"""The primitives of a method: `ask` one thing, wait for several `together`, `begin` one for later, `tell` the screen.

A method is an ordinary coroutine, but no event loop runs it: the engine steps it, and so knows exactly
when everything that can be asked has been asked.
"""

import types
from collections.abc import Callable, Coroutine, Generator, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

from appliance.core.calls import Prompt, Reply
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


@dataclass(frozen=True)
class Alike:
    items: Sequence[Any]
    work: Callable[[Any], Asking[Any]]
    rehearsed: int
    kind: Callable[[Any], Hashable]


@dataclass(frozen=True)
class Sampling:
    """From here on, only a sample of what is alike is played."""

    weights: dict[str, int]  # gets the number of calls that a key stands for, where that is more than one


class IsRehearsal:
    pass


@dataclass(frozen=True, eq=False)
class Later(Generic[T]):
    """Work that goes on beside the method. Any number of branches may wait for its result, and one must."""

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
    """Told of a reply that came, and that the method can do nothing with. `--retry-failed` asks it again."""

    key: str


Request = Ask | Fork | Alike | Sampling | IsRehearsal | Later[Any] | Join | News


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
    """For whoever watches. It is not recorded, and a resumed run tells it again."""
    await _suspend(News(event))


async def alike(
    items: Sequence[T], work: Callable[[T], Asking[U]], *, rehearsed: int, kind: Callable[[T], Hashable] = type
) -> list[U]:
    """`together`, for items that each cost about the same calls.

    A rehearsal plays about `rehearsed` of them. Each stands for others of its `kind`, which get its result.
    """
    results: list[U] = await _suspend(Alike(items, work, rehearsed, kind))
    return results


async def sampled(method: Asking[Any], weights: dict[str, int]) -> None:
    """The method as it is rehearsed. Its result means nothing."""
    await _suspend(Sampling(weights))
    await method


async def is_rehearsal() -> bool:
    """For a method that would draw a conclusion from made-up replies that changes what it asks."""
    answer: bool = await _suspend(IsRehearsal())
    return answer


@overload
async def together(branches: Iterable[Asking[T]], /) -> list[T]: ...
@overload
async def together(first: Asking[T], second: Asking[U], /) -> tuple[T, U]: ...
@overload
async def together(first: Asking[T], second: Asking[U], third: Asking[V], /) -> tuple[T, U, V]: ...
async def together(*branches: Any) -> Any:
    """Results come in the order given, whichever finishes first."""
    if len(branches) == 1:
        return await _suspend(Fork(list(branches[0])))
    return tuple(await _suspend(Fork(list(branches))))
