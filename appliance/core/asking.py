"""The two primitives of a method: `ask` one thing, or wait for several things `together`.

A method is an ordinary coroutine, but no event loop runs it: the engine steps it, and so knows exactly
when everything that can be asked has been asked.
"""

import types
from collections.abc import Coroutine, Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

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


@types.coroutine
def _suspend(request: Ask | Fork) -> Generator[Ask | Fork, Any, Any]:
    return (yield request)


async def ask(key: str, model: Model, prompt: Prompt) -> Reply:
    reply: Reply = await _suspend(Ask(key, model, prompt))
    return reply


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
