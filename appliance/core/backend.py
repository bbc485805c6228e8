"""What the scheduler needs from whatever answers its calls."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from appliance.core.calls import Call, Reply
from appliance.core.models import Model
from appliance.core.observations import Host, LoadFacts, Readings, Serving
from appliance.core.workload import Workload


class WorkerDied(Exception):
    """The process that held a model is gone. One of the calls it had begun may be the cause."""

    def __init__(self, cause: str, begun: set[str]) -> None:
        super().__init__(cause)
        self.begun = begun


class LoadAgain(Exception):
    """The model's placement failed through no fault of a call, and the backend will choose another."""


@dataclass(eq=False)
class TransientError(Exception):
    """A request failed, and is worth a retry."""

    cause: str
    reply: Reply  # what did arrive: it was billed, and it stands if no retry does better
    busy: bool  # the whole endpoint is overloaded or down, so the call is not to blame
    retry_after_s: float
    retry_cost: int  # what it takes from the call's retry budget


class RateLimited(TransientError):
    pass


@dataclass(eq=False)
class AskAgain(Exception):
    """The reply, which was billed, showed that the endpoint needs other parameters. The next try sends those."""

    reply: Reply


class LoadedModel(Protocol):
    @property
    def facts(self) -> LoadFacts: ...

    def suits(self, call: Call) -> bool:
        """Tells whether this load can run the call. Timed and batched calls may need different placements."""

    def run(self, calls: Sequence[Call]) -> AsyncIterator[dict[str, Reply]]:
        """Answers the calls in any order, yielding replies by key as they finish."""


class Backend(Protocol):
    def prepare(self, workloads: Mapping[str, Workload]) -> dict[str, Serving]:
        """Places the local models for their workloads. Returns how each would run for its user."""
        return {}

    def describe(self) -> Host:
        return Host()

    def load(self, model: Model, *, timed: bool) -> AbstractAsyncContextManager[LoadedModel] | None:
        """Returns a context that keeps a local model loaded, or None if another must be unloaded first."""

    async def read_ahead(self, model: Model) -> None:
        """Reads the model's files into the page cache, until it is cancelled."""
        return

    def kept_reply(self, call: Call) -> Reply | None:
        """Returns the reply that an earlier run left in the store for a reusable call."""
        return None

    async def request(self, call: Call) -> Reply:
        """Sends a call to an endpoint once. A final failure is returned as a reply.

        Raises AskAgain, TransientError, OperatorError, or InputError for a setting that the endpoint does not take.
        """

    def most_tokens(self, call: Call) -> tuple[int, int]:
        """Returns the most prompt and output tokens that a request can be billed for."""
        return 0, 0

    def sample(self) -> dict[str | None, Readings]:
        """Reads the hardware for each loaded model, or under the key None while there is none."""
        return {}

    async def aclose(self) -> None:
        return
