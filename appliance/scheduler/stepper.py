"""Steps a method until every branch of it waits for a reply."""

import random
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from appliance.core.asking import Ask, Asking, Fork, Join, Later, News, Sampler
from appliance.core.calls import Call, Reply
from appliance.core.seeds import derive_seed

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class _Branch:
    coroutine: Asking[Any]
    parent: "_Branch | None" = None
    weight: int = 1  # the number of branches that it stands for in a rehearsal
    joiners: "list[_Branch] | None" = None  # of a Later only: the branches that await its result
    children: Sequence["_Branch"] = ()
    running_children: int = 0
    call: Call | None = None  # whose reply it awaits
    result: Any = None
    error: Exception | None = None  # to be raised in it, or, once it has ended, in its joiners
    ended: bool = False
    abandoned: bool = False


class Stepper(Generic[T]):
    result: T

    def __init__(
        self,
        method: Asking[T],
        seed: int,
        recorded_reply: Callable[[Call], Reply | None],
        on_event: Callable[[object], None] = lambda event: None,
        abandon: Callable[[Call], None] = lambda call: None,
        weights: dict[str, int] | None = None,
    ) -> None:
        """With `weights`, `for_each` runs only a sample, and each key that stands for several calls is noted there."""
        self.done = False
        self._seed = seed
        self._recorded_reply = recorded_reply
        self._on_event = on_event
        self._abandon_call = abandon
        self._runnable: deque[tuple[_Branch, Any]] = deque([(_Branch(method), None)])
        self._begun: dict[Later[Any], _Branch] = {}
        self._waiting: dict[str, _Branch] = {}
        self._asked: set[str] = set()
        self._abandoned: set[str] = set()
        self._weights = {} if weights is None else weights
        self._sampler = None if weights is None else random.Random(0)

    @property
    def answered_keys(self) -> set[str]:
        return self._asked.difference(self._waiting, self._abandoned)

    def advance(self, replies: dict[str, Reply]) -> list[Call]:
        """Hands the replies to the method, and returns its new calls that the record cannot answer."""
        self._runnable.extend((self._waiting.pop(key), reply) for key, reply in replies.items())
        calls: list[Call] = []
        while self._runnable:
            branch, value = self._runnable.popleft()
            if branch.ended:
                continue
            branch.call, error, branch.error = None, branch.error, None
            try:
                request = branch.coroutine.send(value) if error is None else branch.coroutine.throw(error)
            except StopIteration as end:
                self._end(branch, end.value, None)
                continue
            except Exception as raised:
                self._end(branch, None, raised)
                continue
            match request:
                case Ask():
                    if call := self._ask(branch, request):
                        calls.append(call)
                case Fork(coroutines, weights):
                    branch.children = [_Branch(coroutine, branch, branch.weight) for coroutine in coroutines]
                    for child, weight in zip(branch.children, weights, strict=False):
                        child.weight *= weight
                    branch.running_children = len(coroutines)
                    self._runnable += [(child, None) for child in branch.children] or [(branch, [])]
                case Sampler():
                    self._runnable.appendleft((branch, self._sampler))
                case Later(work):
                    self._begun[request] = _Branch(work, branch, branch.weight, joiners=[])
                    self._runnable += [(self._begun[request], None), (branch, None)]
                case Join(later):
                    self._join(self._begun[later], branch)
                case News(event):
                    self._on_event(event)
                    self._runnable.append((branch, None))
        return [call for call in calls if call.key not in self._abandoned]

    def close(self) -> None:
        """Closes the branches that never started, or Python would warn about them."""
        for branch, _ in self._runnable:
            branch.coroutine.close()

    def _ask(self, branch: _Branch, ask: Ask) -> Call | None:
        assert ask.key not in self._asked, f"{ask.key} was asked twice"
        self._asked.add(ask.key)
        if branch.weight > 1:
            self._weights[ask.key] = branch.weight
        call = Call(ask.key, ask.model, ask.prompt, derive_seed(self._seed, ask.key))
        if (reply := self._recorded_reply(call)) is not None:
            self._runnable.append((branch, reply))
            return None
        self._waiting[ask.key], branch.call = branch, call
        return call

    def _join(self, later: _Branch, joiner: _Branch) -> None:
        assert later.joiners is not None
        later.joiners.append(joiner)
        if later.ended:
            joiner.error = later.error
            self._runnable.append((joiner, later.result))

    def _end(self, branch: _Branch, result: Any, error: Exception | None) -> None:
        branch.ended, branch.result, branch.error = True, result, error
        if (parent := branch.parent) is None:
            self._end_method(result, error)
        elif branch.joiners is not None:
            for joiner in branch.joiners:
                if not joiner.ended:
                    joiner.error = error
                    self._runnable.append((joiner, result))
            if error is not None and not branch.abandoned:
                self._abandon_laters_of(branch)
        elif error is not None:
            for child in parent.children:
                self._abandon(child)
            self._abandon_laters_of(*parent.children)
            parent.children, parent.error = (), error
            self._runnable.appendleft((parent, None))
        else:
            parent.running_children -= 1
            if not parent.running_children:
                self._runnable.append((parent, [child.result for child in parent.children]))
                parent.children = ()

    def _end_method(self, result: T, error: Exception | None) -> None:
        laters = [later for later in self._begun.values() if not later.abandoned]
        # An exception that no branch awaited must not be lost.
        for raised in (error, *(later.error for later in laters if later.ended and not later.joiners)):
            if raised is not None:
                raise raised
        assert all(later.ended for later in laters), "the method left work that it began"
        self.done, self.result = True, result

    def _abandon(self, branch: _Branch) -> None:
        branch.ended = branch.abandoned = True
        for child in branch.children:
            self._abandon(child)
        branch.coroutine.close()
        if branch.call:
            self._abandoned.add(branch.call.key)
            self._abandon_call(branch.call)

    def _abandon_laters_of(self, *branches: _Branch) -> None:
        owners = set(branches)
        for later in self._begun.values():
            owner = None if later.ended else later.parent
            while owner and owner not in owners:
                owner = owner.parent
            if owner:
                self._abandon(later)
                self._end(later, None, RuntimeError("This work was abandoned with the branch that began it."))
