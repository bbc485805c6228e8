"""Progress callbacks for slow work, which knows nothing of terminals."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `appliance --help` imports this module
    from appliance.core.calls import Call
    from appliance.core.models import Model
    from appliance.evals.common.result import Result

Advance = Callable[[int], None]
ByteProgress = Callable[[str, int | None], AbstractContextManager[Advance]]
"""Opens a task with a description and a size in bytes, if it has one."""


def silent(description: str, total_bytes: int | None) -> AbstractContextManager[Advance]:
    return nullcontext(lambda _: None)


class Progress:
    """Callbacks during a run. This base class shows nothing and agrees to nothing: override what you need."""

    is_interactive = False  # whether `confirm` may agree, so that it is worth finding out what to ask

    def note(self, text: str) -> None:
        """Something that the user should know now."""

    def confirm(self, question: str) -> bool:
        """Asked before a download that was not requested, and before a key or a file goes to a new host."""
        return False

    def task(self, description: str, total_bytes: int | None) -> AbstractContextManager[Advance]:
        """Around downloading, hashing or building a file. It yields a function that takes the bytes just done."""
        return silent(description, total_bytes)

    def running(self, expected: Mapping[str, int]) -> AbstractContextManager[object]:
        """Around the calls. `expected` holds their likely number in each phase."""
        return nullcontext()

    def interim(self, result: "Result") -> None:
        """After each stage of a battle, with the result so far."""

    def stopped(self, result: "Result") -> None:
        """With the result of the completed stages, before the error that stopped the run is raised."""

    def loading(self, model: "Model") -> None: ...

    def answered(self, call: "Call", *, reused: bool) -> None:
        """`reused` says that the record or the store had the reply."""

    def spent(self, usd: float | None) -> None:
        """The whole run's cost so far; None while a price is unknown."""

    def on_event(self, event: object) -> None:
        """An event from the method, such as the live scores of an arena."""
