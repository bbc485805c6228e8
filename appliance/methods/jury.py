"""Who may judge what, and in which order they are asked."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from appliance.core.asking import Asking
from appliance.core.models import Model
from appliance.core.seeds import derive_seed

T = TypeVar("T")


class Jury:
    def __init__(self, models: Sequence[Model], seed: int, *, family_aware: bool, same_family: bool) -> None:
        self._bars_kin = family_aware and not same_family
        files_per_base = Counter(model.base for model in models if model.competes)
        # Where several files of one model compete, their whole family stays off the jury.
        rivals = [] if same_family else [m for m in models if m.competes and files_per_base[m.base] > 1]
        jurors = [m for m in models if m.judges and not any(m.is_related_to(rival) for rival in rivals)]
        # Turns go round by name, as loads do, so that one circuit of loads carries a tournament through.
        self.jurors = sorted(jurors, key=lambda juror: juror.name)
        self._first_turn = derive_seed(seed, "jury")

    def eligible(self, parties: Sequence[Model], turn: int = 0) -> list[Model]:
        """Those who may judge the parties' work, starting with the one whose turn it is."""
        first = (self._first_turn + turn) % len(self.jurors) if self.jurors else 0
        return [
            juror
            for juror in self.jurors[first:] + self.jurors[:first]
            if not any(juror.name == p.name or (self._bars_kin and juror.is_related_to(p)) for p in parties)
        ]


async def first_verdict(jurors: Sequence[Model], judge: Callable[[Model], Asking[T | None]]) -> tuple[str, T] | None:
    """If one juror fails or cannot be read, the next takes over. If all do, there is no verdict."""
    for juror in jurors:
        if (verdict := await judge(juror)) is not None:
            return juror.name, verdict
    return None
