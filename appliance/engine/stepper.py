"""Steps a method until every branch of it waits for a reply."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from appliance.core.asking import Ask, Asking, Fork, Join, Later, News
from appliance.core.calls import Call, Reply
from appliance.core.seeds import derive_seed

T = TypeVar("T")


@dataclass(eq=False)
class _Branch:
    coroutine: Asking[Any]
    parent: "_Branch | None" = None
    place: int = 0
    results: list[Any] = field(default_factory=list)  # of the branches it waits for
    awaited: int = 0
    joined: list["_Branch"] = field(default_factory=list)  # wait for its result, which then stands in `results`
    finished: bool = False


class Stepper(Generic[T]):
    result: T

    def __init__(
        self,
        method: Asking[T],
        seed: int,
        recall: Callable[[Call], Reply | None],
        hear: Callable[[object], None] = lambda event: None,
    ) -> None:
        self.done = False
        self._seed = seed
        self._recall = recall
        self._hear = hear
        self._root = _Branch(method)
        self._runnable: deque[tuple[_Branch, Any]] = deque([(self._root, None)])
        self._begun: dict[Later[Any], _Branch] = {}
        self._waiting: dict[str, _Branch] = {}
        self._asked: set[str] = set()

    def advance(self, replies: dict[str, Reply]) -> list[Call]:
        """Hands the replies to the method, and returns its new calls that the record cannot answer."""
        self._runnable.extend((self._waiting.pop(key), reply) for key, reply in replies.items())
        calls: list[Call] = []
        while self._runnable:
            branch, value = self._runnable.popleft()
            try:
                request = branch.coroutine.send(value)
            except StopIteration as end:
                self._finish(branch, end.value)
                continue
            match request:
                case Ask():
                    calls += filter(None, [self._ask(branch, request)])
                case Fork():
                    self._fork(branch, request)
                case Later(work):
                    self._begun[request] = _Branch(work)
                    self._runnable += [(self._begun[request], None), (branch, None)]
                case Join(later) if self._begun[later].finished:
                    self._runnable.append((branch, self._begun[later].results[0]))
                case Join(later):
                    self._begun[later].joined.append(branch)
                case News(event):
                    self._hear(event)
                    self._runnable.append((branch, None))
        return calls

    def close(self) -> None:
        """Branches that never started would otherwise warn that nobody awaited them."""
        for branch, _ in self._runnable:
            branch.coroutine.close()

    def _fork(self, branch: _Branch, fork: Fork) -> None:
        branch.results, branch.awaited = [None] * len(fork.branches), len(fork.branches)
        self._runnable.extend((_Branch(child, branch, place), None) for place, child in enumerate(fork.branches))
        if not fork.branches:
            self._runnable.append((branch, []))

    def _ask(self, branch: _Branch, ask: Ask) -> Call | None:
        assert ask.key not in self._asked, f"{ask.key} was asked twice"
        self._asked.add(ask.key)
        call = Call(ask.key, ask.model, ask.prompt, derive_seed(self._seed, ask.key))
        if (reply := self._recall(call)) is not None:
            self._runnable.append((branch, reply))
            return None
        self._waiting[ask.key] = branch
        return call

    def _finish(self, branch: _Branch, result: Any) -> None:
        if branch is self._root:
            assert all(each.finished for each in self._begun.values()), "the method left work that it began"
            self.done, self.result = True, result
            return
        if (parent := branch.parent) is None:
            branch.finished, branch.results = True, [result]
            self._runnable.extend((waiting, result) for waiting in branch.joined)
            return
        parent.results[branch.place] = result
        parent.awaited -= 1
        if not parent.awaited:
            self._runnable.append((parent, parent.results))
