"""Writes a first battle file that suits this machine."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import tomli_w

from appliance.backends.llama.placement import Placement
from appliance.backends.machine import Survey
from appliance.core.errors import ApplianceError, InputError
from appliance.core.families import families_in
from appliance.core.settings import PROMPT_TOKENS, FidelitySettings
from appliance.core.wording import size_text
from appliance.gguf.shape import BITS_PER_WEIGHT, Shape, usual_shape
from appliance.store.catalogue import Source, catalogue, source_of
from appliance.store.offers import offers_for

_USUAL_BITS = {quant.casefold(): bits for quant, bits in reversed(BITS_PER_WEIGHT.items())}
_OTHER_BITS = 4.6  # of a juror's Q4_0
_CONTESTANTS = 3
_STEP = 1.1  # the least ratio of two contestants' sizes
_REFERENCE_BITS, _MOST_BITS = 8, 12
_MAX_TOKENS = 1024
_JUROR_CONTEXT = 3 * _MAX_TOKENS + PROMPT_TOKENS
_MOST_BYTES_ON_A_CPU = 6e9  # beyond that, a battle takes days


@dataclass(frozen=True)
class _File:
    name: str
    shape: Shape

    @property
    def bits(self) -> float:
        return 8 * self.shape.file_bytes / max(self.shape.parameters, 1)


def starter_file(alias: str | None, survey: Survey, *, offline: bool) -> str:
    machine = survey.machine

    def placed(file: _File, context: int = FidelitySettings.use_context) -> Placement | None:
        return survey.placer(file.shape).single(min(context, file.shape.trained_context))

    def is_comfortable(file: _File, context: int = FidelitySettings.use_context) -> bool:
        if not machine.cards and file.shape.file_bytes > _MOST_BYTES_ON_A_CPU:
            return False
        return bool((placement := placed(file, context)) and placement.fits)

    known = sorted(catalogue().items(), key=lambda item: -(item[1].billions or 0))
    suggested = (name for name, each in known if each.suggested and is_comfortable(_estimated(name, each, "q5_k_m")))
    source = source_of(alias := alias or next(suggested, "smollm2-135m"))
    quants, estimated = _quants_of(alias, source, offline)
    if len(quants) < 2:
        raise InputError(
            f"{alias} has only one quant, so there are none to compare. See where it runs: appliance fit {alias}"
        )
    # Beyond Q8_0 nothing is gained that a battle could show.
    worthwhile = [quant for quant in quants if quant.bits < _MOST_BITS or len(quants) == 2] or quants
    fitting = [quant for quant in worthwhile if (placement := placed(quant)) and placement.fits]
    contestants = _well_apart(fitting[::-1])[::-1]
    heading = "The largest quant that fits, and smaller ones in clear steps."
    if len(contestants) < 2:
        contestants = _well_apart([quant for quant in quants if placed(quant)])
        heading = "Fewer than two quants fit the GPU, so these are the smallest. Some run partly on the CPU."
    if len(contestants) < 2:
        raise InputError(f"Fewer than two quants of {alias} can run here, with {machine}. Run `appliance init` alone.")

    families = set(source.families or families_in(source.repository))
    jurors = [
        _estimated(name, other, other.juror_quant)
        for name, other in known
        if other.juror_quant and families.isdisjoint(other.families)
    ]
    likely = (each for each in jurors if is_comfortable(each, _JUROR_CONTEXT))
    exact = _from_headers(likely, offline or estimated)
    juror = next((each for each in exact if is_comfortable(each, _JUROR_CONTEXT)), jurors[-1])
    precise = (quant for quant in quants if quant.bits >= _REFERENCE_BITS and placed(quant, _JUROR_CONTEXT))
    reference = next(precise, None) if contestants[-1].bits < _REFERENCE_BITS else None
    sizes = "\n# Sizes are estimates, and the quants' names were not checked against the Hub." if estimated else ""
    return (
        f"# Written for a machine with {machine}.{sizes}\n\n"
        "# Name what you will use the model for, in any language.\n"
        'topic = "Practical programming and everyday reasoning"\n'
        "# It starts on 16 questions, and adds more until it is decided. `battle --max-time 4h` bounds the time.\n"
        '# For your own, add questions = ["...", "..."] or "questions.txt".\n'
        "max_questions = 1000\n\n"
        f"[generation]\nmax_tokens = {_MAX_TOKENS}\nthinking = false\n\n"
        f"{_fidelity_table(reference, contestants[-1])}"
        f"# {heading}{''.join(_table(quant, 'answeronly') for quant in contestants)}\n"
        f"# No model judges its own family, so the juror is from another.{_table(juror, 'judgeonly')}"
    )


def _well_apart(quants: list[_File]) -> list[_File]:
    """Keeps the first, and those after it that differ enough in size to be worth their download."""
    chosen = quants[:1]
    for quant in quants[1:]:
        small, large = sorted(each.shape.file_bytes for each in (chosen[-1], quant))
        if large >= small * _STEP:
            chosen.append(quant)
    return (chosen if chosen[1:] else quants)[:_CONTESTANTS]


def _fidelity_table(reference: _File | None, largest: _File) -> str:
    if reference:
        return (
            "# The contestants are measured against this file. It does not compete, and may run partly on the CPU.\n"
            f"[fidelity]  # about {size_text(reference.shape.file_bytes)}\n"
            f"{tomli_w.dumps({'reference': reference.name})}\n"
        )
    if largest.bits < _REFERENCE_BITS:
        return "# No file of Q8_0 or better can run here as a reference, so the advice will be provisional.\n\n"
    return ""


def _table(file: _File, role: str) -> str:
    keys = tomli_w.dumps({"model": file.name, "role": role})
    return f"\n[[models]]  # about {size_text(file.shape.file_bytes)}\n{keys}"


def _estimated(alias: str, source: Source, quant: str) -> _File:
    parameters, active = (source.billions or 1) * 1e9, source.active_billions and source.active_billions * 1e9
    return _File(f"{alias}:{quant}", usual_shape(parameters, _USUAL_BITS.get(quant, _OTHER_BITS), active))


def _from_headers(files: Iterator[_File], offline: bool) -> Iterator[_File]:
    """Replaces each estimate by the real shape, if the file is stored or its header can be fetched."""
    for file in files:
        with suppress(ApplianceError, ValueError):
            [offer] = offers_for(file.name, offline=offline)
            file = _File(file.name, offer.shape)
        yield file


def _quants_of(alias: str, source: Source, offline: bool) -> tuple[list[_File], bool]:
    """Returns the quants that `fit` lists, smallest first, and whether they are only estimated."""
    try:
        offers = [] if source.converter else offers_for(alias, offline=offline)
    except ApplianceError:
        if not source.billions:
            raise
        offers = []
    if len(offers) < 2 and source.billions and (offline or not offers):
        # The quants that are built here are made without an importance matrix, which IQ2 needs.
        usual = [quant for quant in _USUAL_BITS if not (source.converter and quant.startswith("iq"))]
        labels = [source.only_quant] if source.only_quant else usual
        estimates = (_estimated(alias, source, quant) for quant in labels)
        return list(_from_headers(estimates, offline=True)), True
    counts = Counter(offer.quant for offer in offers)  # `pull` cannot choose among files of one label
    usable = [offer for offer in offers if counts[offer.quant] == 1]
    honest = [offer for offer in usable if not offer.false_label]
    return [_File(f"{alias}:{offer.quant}", offer.shape) for offer in (honest if honest[1:] else usable)], False
