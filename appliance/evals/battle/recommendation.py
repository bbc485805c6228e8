"""Which file to run, by a stated rule, and what the choice costs. Absent evidence is named, and is never a pass."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from appliance.core.models import Model
from appliance.core.observations import Serving
from appliance.core.settings import files_of_one_model
from appliance.core.wording import printable, size_text
from appliance.evals.battle.settings import Battle
from appliance.evals.common.result import Run
from appliance.evals.common.server_command import public_name, server_commands, serving_of
from appliance.evals.fidelity.result import is_coarse
from appliance.render.data import PRIVATE
from appliance.stats.duels import FEWEST_QUESTIONS

if TYPE_CHECKING:
    from appliance.evals.battle.result import BattleResult

_WHY_SHORTER = {
    "trained": "the model was trained for no more",
    "key": "its `context` allows no more",
    "memory": "VRAM and RAM together hold no more",
    None: "the model was given no more",
}


@dataclass(frozen=True)
class Candidate:
    """None stands for evidence that is absent."""

    model: str
    size_bytes: int
    fits: bool | None
    kld: float | None
    beaten_by: list[str] | None
    tokens_per_s: float | None
    objections: list[str]


@dataclass(frozen=True)
class Recommendation:
    headline: str
    rule: str
    evidence: list[str]
    max_kld: float
    candidates: list[Candidate]
    model: str | None = None  # None where no file can run
    provisional: bool = False
    runner_up: str | None = None
    context: int | None = None
    command: str | None = None
    local_command: str | None = field(default=None, metadata=PRIVATE)  # with the file's whole path


def recommend(run: Run[Battle], result: "BattleResult") -> Recommendation | None:
    """None where no two files of one model took part."""
    battle, limits = run.settings, run.settings.fidelity
    if not (files := _files(battle)):
        return None
    usage = {name: serving for name, model in files.items() if (serving := serving_of(model, run))}
    advice = _Advice(battle, result, usage, files)
    rule = (
        f"The rule: the smallest file that fits, strays from {limits.reference or 'a reference'} by a mean KL "
        f"divergence under {limits.max_kld:g} (a convention), and was not clearly beaten in the duels by another file "
        "of its model. Else the most faithful that fits. Else the same among those that run partly on the CPU."
    )
    objections = [f"{each.model}: {'; '.join(each.objections)}." for each in advice.candidates]
    none = Recommendation("No file can run here", rule, objections, limits.max_kld, advice.candidates)
    if not (ordered := advice.by_preference()):
        return none
    chosen, runner_up = ordered[0], ordered[1].model if ordered[1:] else None
    model, serving, doubts = files[chosen.model], usage[chosen.model], list(advice.doubts(chosen))
    evidence = [*advice.reasons(chosen), *doubts, *advice.steps(chosen)]
    command, local_command = server_commands(model, serving, run.observed.loads_of(model))
    return replace(
        none,
        headline=f"Run {chosen.model} (provisional)" if doubts else f"Run {chosen.model}",
        evidence=[*evidence, f"The runner-up is {runner_up}."] if runner_up else evidence,
        model=chosen.model,
        provisional=bool(doubts),
        runner_up=runner_up,
        context=serving.context,
        command=command,
        local_command=local_command,
    )


def _files(battle: Battle) -> dict[str, Model]:
    """Of the reference's model, with the reference. Without one, of the model that has the most files."""
    if reference := battle.reference:
        return {m.name: m for m in (*battle.contestants, reference) if m.is_local and m.base == reference.base}
    return {model.name: model for model in files_of_one_model(battle.models)}


class _Advice:
    def __init__(
        self, battle: Battle, result: "BattleResult", usage: dict[str, Serving], files: dict[str, Model]
    ) -> None:
        self._battle, self._result, self._usage, self._files = battle, result, usage, files
        self._limits, self._fidelity = battle.fidelity, {row.model: row for row in result.fidelity}
        self.candidates = sorted(
            map(self._candidate, files), key=lambda each: (each.size_bytes, files[each.model].cache_bits)
        )

    def _candidate(self, name: str) -> Candidate:
        result, beaten_by = self._result, None
        kld = self._fidelity[name].kld if name in self._fidelity else None
        fits = self._usage[name].fits if name in self._usage else None
        was_judged = not result.jury_doubt and any(row.model == name and row.peer is not None for row in result.ranking)
        if was_judged and len(result.questions) >= FEWEST_QUESTIONS:
            beaten_by = [winner for winner, loser in result.clear_wins if loser == name and winner in self._files]
        is_reference = name == self._limits.reference
        objections = {
            "it gave no answer": self._is_broken(name),
            "it does not fit" if fits is False else "whether it fits is unknown": not fits,
            "it is the reference, whose own divergence is unmeasured": is_reference,
            "its divergence is unmeasured": kld is None and not is_reference,
            f"its divergence is {kld or 0:.4f}": kld is not None and kld >= self._limits.max_kld,
            f"it was clearly beaten by {', '.join(beaten_by or [])}": bool(beaten_by),
        }
        pace = next((row.tokens_per_s for row in result.speed if row.model == name), None)
        raised = [text for text, holds in objections.items() if holds]
        return Candidate(name, self._files[name].size_bytes, fits, kld, beaten_by, pace, raised)

    def _is_broken(self, name: str) -> bool:
        if not self._files[name].competes:  # a reference shows that it works by the divergences from it
            return all(row.kld is None for row in self._result.fidelity)
        return not any(answer.text for answer in self._result.answers if answer.model == name)

    def _passes(self, each: Candidate) -> bool:
        return each.kld is not None and each.kld < self._limits.max_kld and not each.beaten_by

    def by_preference(self) -> list[Candidate]:
        """The candidates that can run, best first."""

        def preference(each: Candidate) -> tuple[bool, bool, float, float, float]:
            model = self._files[each.model]
            if self._passes(each):  # under the limit, divergence says little about quality
                return not each.fits, False, each.size_bytes, model.cache_bits, 0
            kld = 0 if self._counts_as_exact(each.model) else math.inf if each.kld is None else each.kld
            return not each.fits, True, kld, bool(each.beaten_by), -model.bits_per_weight

        # One file may compete twice with other sampling, and then its place in the battle decides.
        places = {row.model: place for place, row in enumerate(self._result.ranking)}
        can_run = [
            c
            for c in self.candidates
            if c.model in self._usage and self._usage[c.model].device and not self._is_broken(c.model)
        ]
        return sorted(can_run, key=lambda each: (preference(each), places.get(each.model, len(places))))

    def _counts_as_exact(self, name: str) -> bool:
        """True of the reference. Also of a file more precise than a coarse one, whose divergence is that one's loss."""
        reference = self._battle.reference
        if not reference or name == reference.name:
            return bool(reference)
        return is_coarse(reference) and self._files[name].bits_per_weight > reference.bits_per_weight

    def reasons(self, chosen: Candidate) -> Iterator[str]:
        usage, limit = self._usage[chosen.model], self._limits.max_kld
        context = f"at a context of {usage.context:,}"
        if chosen.fits:
            experts = f" with n_cpu_moe = {usage.n_cpu_moe}" if usage.n_cpu_moe else ""
            yield f"It has {size_text(chosen.size_bytes)}, and fits{experts} {context}."
        else:
            where = {"cpu": "on the CPU", "gpu": "on the GPU"}.get(str(usage.device), "partly on the CPU")
            yield f"No file fits. This one has {size_text(chosen.size_bytes)}, and runs {where} {context}."
        if usage.context < self._limits.use_context:
            why = _WHY_SHORTER[usage.context_limit]
            yield f"That is less than the use_context of {self._limits.use_context:,}, because {why}."
        if chosen.tokens_per_s:
            yield f"It wrote {chosen.tokens_per_s:.{0 if chosen.tokens_per_s >= 10 else 1}f} tokens a second."
        others = "that fits" if chosen.fits else "here"
        if self._passes(chosen):
            duels = "" if chosen.beaten_by is None else " No file of its model clearly beat it."
            yield f"Its KL divergence is {chosen.kld:.4f}.{duels}"
        elif chosen.model == self._limits.reference:
            yield f"It is the reference. No smaller file {others} is both under max_kld = {limit:g} and unbeaten."
        elif chosen.kld is not None and not self._counts_as_exact(chosen.model):
            over = f", which is over max_kld = {limit:g}" if chosen.kld >= limit else ""
            yield f"It is the most faithful file {others}, with a KL divergence of {chosen.kld:.4f}{over}."
        else:
            yield f"It is the most precise file {others}."
        if chosen.beaten_by:
            yield f"It was clearly beaten in the duels by {', '.join(chosen.beaten_by)}."
        if (decision := self._result.decision) and decision.model in self._files.keys() - {chosen.model}:
            also = "also shown" if chosen.model in decision.as_good else "not shown"
            yield f"The duels alone name {decision.model}. This file is {also} to be as good as the best in them."
        if apart := [m.name for m in self._battle.contestants if m.is_local and m.name not in self._files]:
            yield f"This is advice among the files of one model. For {', '.join(apart)}, see the ranking."

    def doubts(self, chosen: Candidate) -> Iterator[str]:
        """The evidence that is absent, and how to get it."""
        reference, measured = self._battle.reference, self._fidelity.get(chosen.model)
        interval = measured and measured.kld_interval
        is_reference = chosen.model == self._limits.reference
        # The commands `fidelity` and `speed MODEL` would measure the file without its cache type.
        is_variant = bool(self._files[chosen.model].variant)
        remedy = "name a Q8_0 file as `reference` under [fidelity]." if is_variant else self._fidelity_command()
        if reference and is_coarse(reference):
            yield (
                f"The reference {reference.name} is below Q8_0, so every divergence is understated. "
                f"To measure against a better one: {remedy}"
            )
        elif chosen.kld is None and not is_reference:
            yield f"Its divergence is unmeasured. To measure it: {remedy}"
        if self._passes(chosen) and (not interval or interval[1] >= self._limits.max_kld):
            problem = (
                "The interval of its divergence reaches past max_kld" if interval else "Its divergence has no interval"
            )
            yield f"{problem}." + ("" if is_variant else f" To measure on more text: {remedy} --text FILE")
        if chosen.beaten_by is None and not is_reference:
            needed = "another juror" if self._result.jury_doubt else f"at least {FEWEST_QUESTIONS} questions"
            yield f"The duels give no evidence for or against it. Run the battle with {needed}."
        if not chosen.fits and not chosen.tokens_per_s:
            source = "FILE.toml" if is_variant else self._argument(chosen.model)
            yield f"Its speed is unmeasured. To measure it: appliance speed {source}"

    def _argument(self, name: str) -> str:
        return shlex.quote(printable(public_name(self._files[name])))

    def _fidelity_command(self) -> str:
        working = [name for name in self._files if not self._is_broken(name)]
        best = max((self._files[name] for name in working), key=lambda model: model.bits_per_weight)
        reference, others = self._argument(best.name), [name for name in working if name != best.name]
        if is_coarse(best):
            model, _, _ = public_name(best).rpartition(":")
            reference, others = (
                f"{shlex.quote(printable(model))}:q8_0 --pull" if model else "Q8_0.gguf",
                working,
            )
        files = dict.fromkeys(each for each in map(self._argument, others) if each != reference)
        return f"appliance fidelity --reference {reference} {' '.join(files)}"

    def steps(self, chosen: Candidate) -> Iterator[str]:
        """What the next smaller and the next larger file would change."""
        place = self.candidates.index(chosen)
        for direction, others in (("down", self.candidates[:place][-1:]), ("up", self.candidates[place + 1 :][:1])):
            yield from (_step(direction, chosen, other) for other in others)


def _step(direction: str, chosen: Candidate, other: Candidate) -> str:
    changes = [f"{size_text(abs(other.size_bytes - chosen.size_bytes))} {'more' if direction == 'up' else 'less'}"]
    changes = changes if other.size_bytes != chosen.size_bytes else ["the same file size"]
    if chosen.tokens_per_s and other.tokens_per_s:
        changes.append(f"{other.tokens_per_s / chosen.tokens_per_s - 1:+.0%} tokens/s")
    if other.kld is not None and not any("divergence is" in objection for objection in other.objections):
        changes.append(f"a divergence of {other.kld:.4f}")
    return f"A step {direction}, {other.model}: {'; '.join([', '.join(changes), *other.objections])}."
