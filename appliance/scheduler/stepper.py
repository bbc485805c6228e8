"""Steps a method until every branch of it waits for a reply."""

import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Generic, TypeVar

from appliance.core.asking import Alike, Ask, Asking, Fork, IsRehearsal, Join, Later, News, Sampling
from appliance.core.calls import Call, Reply
from appliance.core.seeds import derive_seed

T = TypeVar("T")


@dataclass(eq=False)
class _Branch:
    coroutine: Asking[Any]
    parent: "_Branch | None" = None
    places: Sequence[int] = ()  # of its result among its parent's; several only in a rehearsal
    weight: int = 1  # the number of branches that it stands for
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
        self._weights: dict[str, int] | None = None  # None: everything is played
        self._chance = random.Random(0)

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
                case Fork(branches):
                    self._fork(branch, [(child, [place]) for place, child in enumerate(branches)])
                case Alike(items, work):
                    self._fork(branch, [(work(items[played]), places) for played, places in self._sample(request)])
                case Sampling(weights):
                    self._weights = weights
                    self._runnable.append((branch, None))
                case IsRehearsal():
                    self._runnable.append((branch, self._weights is not None))
                case Later(work):
                    self._begun[request] = _Branch(work, weight=branch.weight)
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

    def _fork(self, branch: _Branch, children: list[tuple[Asking[Any], list[int]]]) -> None:
        branch.results, branch.awaited = [None] * sum(len(places) for _, places in children), len(children)
        self._runnable.extend(
            (_Branch(child, branch, places, branch.weight * len(places)), None) for child, places in children
        )
        if not children:
            self._runnable.append((branch, []))

    def _sample(self, alike: Alike) -> Iterator[tuple[int, list[int]]]:
        """The place of each item that is played, with those that it stands for: its neighbours of the same kind."""
        if self._weights is None or len(alike.items) <= alike.rehearsed:
            yield from ((place, [place]) for place in range(len(alike.items)))
            return
        by_kind = defaultdict(list)
        for place, item in enumerate(alike.items):
            by_kind[alike.kind(item)].append(place)
        for places in by_kind.values():
            parts = min(len(places), max(1, alike.rehearsed // len(by_kind)))
            for start, end in pairwise(len(places) * part // parts for part in range(parts + 1)):
                yield places[self._chance.randrange(start, end)], places[start:end]

    def _ask(self, branch: _Branch, ask: Ask) -> Call | None:
        assert ask.key not in self._asked, f"{ask.key} was asked twice"
        self._asked.add(ask.key)
        if self._weights is not None and branch.weight > 1:
            self._weights[ask.key] = branch.weight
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
        for place in branch.places:
            parent.results[place] = result
        parent.awaited -= 1
        if not parent.awaited:
            self._runnable.append((parent, parent.results))
