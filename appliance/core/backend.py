"""What the engine needs from whatever answers its calls."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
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
    """The model lost its place, through no fault of a call. The backend will find it another."""


class PassingFault(Exception):
    """Worth another attempt.

    `busy` says that the endpoint as a whole is overloaded or away, so the call cannot be to blame. `reply` is
    what did arrive: its tokens were billed, and it stands if the call never does better.
    """

    def __init__(
        self, cause: str, *, busy: bool = False, retry_after_s: float = 0, reply: Reply | None = None, strikes: int = 1
    ) -> None:
        super().__init__(cause)
        self.busy = busy
        self.retry_after_s = retry_after_s
        self.reply = reply or Reply(failure=cause)
        self.strikes = strikes


class RateLimited(PassingFault):
    """The endpoint works, and wants fewer requests."""


class AskAgain(Exception):
    """The attempt showed how this endpoint must be asked, and the next one will differ. `reply` is what was billed."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class LoadedModel(Protocol):
    @property
    def facts(self) -> LoadFacts: ...

    def suits(self, call: Call) -> bool:
        """Timed and batched calls may want the weights in different places, and then each needs its own load."""

    def run(self, calls: Sequence[Call]) -> AsyncIterator[dict[str, Reply]]:
        """Answers the calls in any order, yielding replies by key as they finish."""


class Backend(Protocol):
    def prepare(self, workloads: Mapping[str, Workload]) -> dict[str, Serving]:
        """Places the local models for the work that awaits them. Returns how each would run for its user."""

    def describe(self) -> Host: ...

    def load(self, model: Model, *, timed: bool) -> AbstractAsyncContextManager[LoadedModel] | None:
        """Holds a local model, for timed or for batched calls, until the context is left.

        None if it must wait for one that is loaded now.
        """

    async def read_ahead(self, model: Model) -> None:
        """Makes its next load quicker, for as long as it is not cancelled."""

    def kept_reply(self, call: Call) -> Reply | None:
        """What an earlier run got for a reusable call."""

    async def request(self, call: Call) -> Reply:
        """One attempt at an endpoint. A final failure is a reply.

        Raises AskAgain, PassingFault, OperatorError, or InputError for a setting that the endpoint does not take.
        """

    def most_tokens(self, call: Call) -> tuple[int, int]:
        """The most prompt and output tokens that one attempt can be billed for."""

    def sample(self) -> dict[str | None, Readings]:
        """One reading of the hardware for each loaded model, or under None while there is none."""

    async def aclose(self) -> None: ...
