"""The primitives of a method: `ask` one thing, wait for several `together`, `begin` one for later, `tell` the screen.

A method is an ordinary coroutine, but no event loop runs it: the engine steps it, and so knows exactly
when everything that can be asked has been asked.
"""

import types
from collections.abc import Coroutine, Generator, Iterable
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


Request = Ask | Fork | Later[Any] | Join | News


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
