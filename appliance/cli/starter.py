"""Writes a first battle file that suits this machine."""

from dataclasses import dataclass

import tomli_w

from appliance.backends.llama.placement import BITS_PER_WEIGHT, CARD_RESERVE_BYTES, Machine
from appliance.core.errors import ApplianceError, InputError
from appliance.core.families import families_in
from appliance.core.wording import size_text
from appliance.report.fit import machine_text
from appliance.store.catalogue import Source, catalogue, source_of
from appliance.store.offers import offers_of

_USUAL_BITS = {quant.casefold(): bits for quant, bits in reversed(BITS_PER_WEIGHT.items()) if quant.startswith("Q")}
_CONTESTANTS = 3
_CACHE_SHARE = 0.12  # of the weights: the cache and the buffers for this file's calls
_MOST_BYTES_ON_A_CPU = 6e9  # beyond that, a battle takes days


@dataclass(frozen=True)
class _Choice:
    name: str
    size_bytes: float


def starter_file(alias: str | None, machine: Machine, *, offline: bool) -> str:
    vram = sum(card.free_bytes - CARD_RESERVE_BYTES for card in machine.cards)
    room = (vram if machine.cards else machine.ram_bytes) / (1 + _CACHE_SHARE)
    comfortable = room if machine.cards else min(room, _MOST_BYTES_ON_A_CPU)
    known = sorted(catalogue().items(), key=lambda item: -(item[1].billions or 0))
    alias = alias or next(
        (n for n, each in known if each.suggested and _size(each, 5.7) <= comfortable), "smollm2-135m"
    )
    source = source_of(alias)
    quants, estimated = _quants_of(alias, source, offline)
    if len(fitting := [quant for quant in quants if quant.size_bytes <= room]) < 2:
        raise InputError(
            f"Fewer than two quants of {alias} fit here, with {machine_text(machine)}. Run `appliance init` alone."
        )
    families = set(source.families or families_in(source.repository))
    jurors = [
        _Choice(f"{name}:{other.juror_quant}", _size(other, _USUAL_BITS.get(other.juror_quant, 4.6)))
        for name, other in known
        if other.juror_quant and families.isdisjoint(other.families)
    ]
    juror = next((each for each in jurors if each.size_bytes <= comfortable), jurors[-1])
    sizes = "\n# Sizes are estimates, and the quants' names were not checked against the Hub." * estimated
    contestants = "".join(_table(quant, "answeronly") for quant in fitting[-_CONTESTANTS:])
    return (
        f"# Written for a machine with {machine_text(machine)}.{sizes}\n\n"
        "# Name what you will use the model for, in any language.\n"
        'topic = "Practical programming and everyday reasoning"\n'
        '# More questions tell closer models apart. Your own also do: ["...", "..."] or "questions.txt".\n'
        "questions = 16\n\n"
        "[generation]\nmax_tokens = 1024\nthinking = false\n\n"
        f"# The largest quants that fit.{contestants}\n# No model judges its own family, so the juror is from another."
        f"{_table(juror, 'judgeonly')}"
    )


def _table(choice: _Choice, role: str) -> str:
    return f"\n[[models]]  # about {size_text(choice.size_bytes)}\n" + tomli_w.dumps(
        {"model": choice.name, "role": role}
    )


def _size(source: Source, bits: float) -> float:
    return (source.billions or 0) * 1e9 * bits / 8


def _quants_of(alias: str, source: Source, offline: bool) -> tuple[list[_Choice], bool]:
    """Smallest first, and whether they are only estimated."""
    try:
        offers = offers_of(alias, offline=offline)
    except ApplianceError:
        if not source.billions:
            raise
        return [_Choice(f"{alias}:{quant}", _size(source, bits)) for quant, bits in _USUAL_BITS.items()], True
    usual = [offer for offer in offers if offer.quant.split("-")[-1] in _USUAL_BITS]
    return [_Choice(f"{alias}:{offer.quant}", offer.size_bytes) for offer in (usual if usual[1:] else offers)], False
