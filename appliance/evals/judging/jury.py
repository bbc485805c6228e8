"""Who may judge what, and in which order they are asked."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from appliance.core.asking import Asking
from appliance.core.errors import InputError
from appliance.core.models import Model
from appliance.core.seeds import derive_seed

T = TypeVar("T")

ADD_OUTSIDE_JUROR = 'Add an outside juror: a [[models]] entry of another family, with role = "judgeonly".'
NO_JUDGE_REMEDY = f"{ADD_OUTSIDE_JUROR} Or set same_family_jury = true, which makes the result less trustworthy."


class Jury:
    def __init__(
        self,
        models: Sequence[Model],
        seed: int,
        *,
        family_aware: bool,
        same_family: bool,
        failed_audit: Collection[str] = (),
    ) -> None:
        self._bars_kin = family_aware and not same_family
        files_per_base = Counter(model.base for model in models if model.competes)
        # Where several files of one model compete, their whole family stays off the jury.
        rivals = [] if same_family else [m for m in models if m.competes and files_per_base[m.base] > 1]
        jurors = [m for m in models if m.judges and not any(m.is_related_to(rival) for rival in rivals)]
        # Jurors rotate in the order in which the scheduler loads models, so a tournament's rounds need few loads.
        self.jurors = sorted(jurors, key=lambda juror: juror.name)
        self._trusted = [juror for juror in self.jurors if juror.name not in failed_audit] or self.jurors
        self._first_turn = derive_seed(seed, "jury")
        self._barred: dict[str, set[str]] = {}  # jurors by party

    def place_of(self, turn: int) -> int:
        """The index of the juror whose turn this is."""
        return (self._first_turn + turn) % (len(self._trusted) or 1)

    def eligible(self, parties: Sequence[Model], turn: int = 0) -> list[Model]:
        """Those who may judge the parties' work, starting with the one whose turn it is."""
        first, barred = self.place_of(turn), set().union(*map(self._barred_from, parties))
        # A juror that failed its audit judges only where no other may.
        for candidates in (self._trusted[first:] + self._trusted[:first], self.jurors):
            if able := [juror for juror in candidates if juror.name not in barred]:
                return able
        return []

    def _barred_from(self, party: Model) -> set[str]:
        if party.name not in self._barred:
            self._barred[party.name] = {juror.name for juror in self.jurors if not self.may_judge(juror, [party])}
        return self._barred[party.name]

    def may_judge(self, juror: Model, parties: Sequence[Model]) -> bool:
        return not any(juror.name == party.name or (self._bars_kin and juror.is_related_to(party)) for party in parties)


def outside_jurors(models: Sequence[Model], parties: Sequence[Model], *, same_family: bool) -> list[Model]:
    """The jurors that may judge all the parties at once. Those that do not compete come first."""
    jury = Jury(models, 0, family_aware=True, same_family=same_family)
    return sorted((juror for juror in jury.jurors if jury.may_judge(juror, parties)), key=lambda juror: juror.competes)


def has_context(juror: Model, tokens: int) -> bool:
    return (juror.context or tokens) >= tokens


def check_context(juror: Model, tokens: int, material: str) -> None:
    if not has_context(juror, tokens):
        raise InputError(
            f"{material} can reach {tokens:,} tokens, but the juror {juror.name} has a context of {juror.context:,}. "
            "Raise its `context`, lower `max_tokens`, or add another juror."
        )


async def first_verdict(jurors: Sequence[Model], judge: Callable[[Model], Asking[T | None]]) -> tuple[str, T] | None:
    """If one juror fails or cannot be read, the next takes over. If all do, there is no verdict."""
    for juror in jurors:
        if (verdict := await judge(juror)) is not None:
            return juror.name, verdict
    return None
