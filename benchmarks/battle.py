"""The time to a decision, beside llama-server, a `Llama` loop and the ceiling.

A battle that decides takes hours on a small CPU, and the machine drifts meanwhile. So one short staged battle runs for
real. Its calls are then timed on each side in turn, a question at a time, which gives each side's seconds for a unit of
work. Every row multiplies those by counts, and the real battle checks that product.
"""

import json
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean

import click
import tomli_w
from llama_cpp import Llama, LlamaGrammar

from appliance.backends.machine_backend import MachineBackend
from appliance.backends.telemetry.host import physical_cores
from appliance.core.asking import Asking, ask, together
from appliance.core.calls import Call, Reply
from appliance.core.llama_build import gpu_backend
from appliance.core.progress import Progress
from appliance.core.run_folder import RECORD
from appliance.evals.battle.settings import Battle
from appliance.runs.metadata import metadata_of
from appliance.scheduler.record import Record
from appliance.scheduler.rehearsal import made_up_reply, rehearse
from appliance.scheduler.scheduler import run_method
from benchmarks.commands import APPLIANCE, ENGINE_TOOLS, run
from benchmarks.engine import QUESTIONS
from benchmarks.replay import Group, fewest_tokens, group_of
from benchmarks.server_peer import server_timing, tuned
from benchmarks.simulation import play
from benchmarks.staged_replay import COUNTS
from benchmarks.timing import Bench, Row, Timing, compared, seconds, within
from benchmarks.work import ANSWER, CHALLENGE, GRADE, LOAD, READING, WRITTEN, Work

_QUANTS = ("q8_0", "q5_k_m", "q4_k_m", "q4_0")
_QUESTIONS = [*QUESTIONS, *(text.replace("in detail what is known", "to a child one fact") for text in QUESTIONS)]
_JUROR = "smollm2-1.7b:q4_0"

Answered = list[tuple[Call, Reply]]
Costs = dict[str, float]  # seconds, by unit of work


def suite(bench: Bench) -> Iterator[Row]:
    if not (ENGINE_TOOLS / "llama-server").exists():
        raise click.ClickException("The battle's peers are not built. Run: scripts/build-engine ARCHIVE")
    _prepare(bench)
    real_s = seconds(
        partial(run, APPLIANCE, "battle", "battle.toml", "--out", "run", "--offline", folder=bench.scratch)
    )
    with Record(bench.scratch / "run" / RECORD, write=False) as record:
        battle, observed = metadata_of(record).settings, record.observations()
        replies = {(call.model, observed.prompt_of(call.key).messages): call.reply for call in observed.calls}
    staged, questions = _calls_of(battle, replies)
    fixed, _ = _calls_of(replace(battle, method="2.0", max_questions=None, questions=questions), replies)
    real = _units_in(staged) | {LOAD: len(observed.loads)}
    click.echo(f"  The real battle: {real_s:.0f} s for {real}", err=True)

    sides, rounds, ceilings = _Sides(battle, bench.thorough), [], []
    for number in range(bench.repeats):
        rounds.append(sides.costs(staged, fixed, number))
        ceilings.append(_ceiling_per_reading(_duels(_judging(staged, number))))
        for side, costs in rounds[-1].items():
            click.echo(f"  {side}: {', '.join(f'{unit} {cost:.3f} s' for unit, cost in costs.items())}", err=True)

    def times(side: str) -> list[float]:
        return [_composed(costs[side], real) for costs in rounds]

    fields = json.loads(COUNTS.read_text())
    ours, peers = (
        [geometric_mean(_composed(costs[side], field[counts]) for field in fields) for costs in rounds]
        for side, counts in (("ours", "staged"), ("fixed", "fixed"))
    )
    yield compared("decision-vs-server", ours, peers, 3)
    yield within("composed-vs-real", 100 * abs(fmean(times("ours")) / real_s - 1), 15, "% off")
    yield compared("battle-vs-server", times("ours"), times("written"), None)
    yield compared("same-calls-vs-server", times("ours"), times("same"), 1.2)
    if bench.thorough:
        yield compared("battle-vs-loop", times("ours"), times("loop"), 8 if gpu_backend() else 3)
    judging = [real[READING] * costs["ours"][READING] for costs in rounds]
    yield compared("judging-vs-ceiling", judging, [real[READING] * each for each in ceilings], 0.9)


def _prepare(bench: Bench) -> None:
    """The questions are given, because those that such small models propose draw only short answers."""
    quants, tokens = (_QUANTS[:3], 40) if bench.quick else (_QUANTS, 80)
    models = [{"model": f"smollm2-135m:{quant}", "role": "answeronly"} for quant in quants]
    battle = {
        **{"topic": "Everyday science", "language": "en", "same_family_jury": True},
        **{"questions": _QUESTIONS, "max_questions": 24},  # two stages
        **{"generation": {"max_tokens": tokens}, "speed": {"runs": 0}, "fidelity": {"reference": False}},
        "models": [*models, {"model": _JUROR, "role": "judgeonly"}],
    }
    (bench.scratch / "battle.toml").write_text(tomli_w.dumps(battle))
    shutil.copy(Path(__file__).parents[1] / "models.lock", bench.scratch)
    run(APPLIANCE, "pull", "smollm2-135m", *(f"--quant={quant}" for quant in quants), folder=bench.scratch)
    run(APPLIANCE, "pull", _JUROR, folder=bench.scratch)


def _calls_of(battle: Battle, replies: Mapping[object, Reply]) -> tuple[Answered, tuple[str, ...]]:
    """Plays it on the real battle's texts. Also returns the questions of its first stage."""
    answered = []

    def reply_to(call: Call) -> Reply:
        answered.append((call, replies.get((call.model.name, call.prompt.messages)) or made_up_reply(call)))
        return answered[-1][1]

    return answered, tuple(each.text for each in play(battle, reply_to).questions[: battle.first_questions])


def _units_in(answered: Answered) -> dict[str, float]:
    work = Work()
    for call, _ in answered:
        work.count(call)
    return dict(work.units)


def _composed(costs: Costs, units: Mapping[str, float]) -> float:
    return sum(costs[unit] * count for unit, count in units.items())


def _judging(answered: Answered, number: int) -> Answered:
    """The duels and grades of one question."""
    questions = list(dict.fromkeys(call.key.split("/")[1] for call, _ in answered if call.phase == "duel"))
    wanted = tuple(f"{phase}/{questions[number % len(questions)]}/" for phase in ("duel", "grade"))
    return [each for each in answered if each[0].key.startswith(wanted)]


def _duels(answered: Answered) -> Answered:
    return [each for each in answered if each[0].phase == "duel"]


class _Sides:
    def __init__(self, battle: Battle, with_loop: bool) -> None:
        self._battle, self._with_loop, self._setups = battle, with_loop, {}

    def costs(self, staged: Answered, fixed: Answered, number: int) -> dict[str, Costs]:
        """One contestant's texts and one question's verdicts, on each side in turn.

        "same" is the server on our own calls, "written" the same with verdicts in JSON, and "fixed" the server on the
        calls of method 2.0, with verdicts of one token.
        """
        writer = self._battle.contestants[number % len(self._battle.contestants)]
        own = [each for each in fixed if each[0].model == writer]
        batches = {unit: [each for each in own if WRITTEN.get(each[0].phase) == unit] for unit in (ANSWER, CHALLENGE)}
        costs, loads = defaultdict(dict), defaultdict(list)

        def note(sides: list[str], unit: str, batch: Answered, time_it: Callable[[Answered], Timing]) -> None:
            timing = time_it(batch)
            for side in sides:
                costs[side][unit] = timing.work_s / _units_in(batch)[unit]
                loads[side].append(timing.load_s)

        for unit, batch in batches.items():
            note(["ours"], unit, batch, self._ours)
            note(["same", "written", "fixed"], unit, batch, partial(self._server, ANSWER))
        verdicts = _judging(staged, number)
        for side, time_it in (
            ("ours", self._ours),
            ("same", partial(self._server, READING)),
            ("written", partial(self._server, "json")),
        ):
            note([side], READING, duels := _duels(verdicts), time_it)
            # Later stages have no grades, so they are a unit of their own: what they add to the duels.
            more_s = time_it(verdicts).work_s - costs[side][READING] * _units_in(duels)[READING]
            costs[side][GRADE] = max(more_s, 0) / _units_in(verdicts)[GRADE]
        note(["fixed"], READING, _duels(_judging(fixed, number)), partial(self._server, READING))
        costs["fixed"][GRADE] = costs["same"][GRADE]
        for unit, batch in (batches | {READING: verdicts}).items() if self._with_loop else ():
            note(["loop"], unit, batch, lambda batch: _loop_timing(group_of(batch, written=True)))
        return {side: {GRADE: 0} | own | {LOAD: fmean(loads[side])} for side, own in costs.items()}

    def _ours(self, batch: Answered) -> Timing:
        """Through the scheduler, a worker and a record. Whatever is no wave counts as the load."""

        def method() -> Asking[list[Reply]]:
            return together(ask(call.key, call.model, call.prompt) for call, _ in batch)

        backend = MachineBackend(self._battle, date.today())
        backend.prepare(rehearse(method(), 0).workloads)
        with Record(None) as record:
            whole_s = seconds(partial(run_method, method(), 0, record, backend, Progress()))
            work_s = sum(wave.seconds for load in record.loads() for wave in load.facts.waves)
        return Timing(whole_s - work_s, work_s)

    def _server(self, work: str, batch: Answered) -> Timing:
        group = group_of(batch, written=work == "json")
        if work not in self._setups:
            self._setups[work] = tuned(group)
        return server_timing(group, self._setups[work])


def _ceiling_per_reading(verdicts: Answered) -> float:
    group = group_of(verdicts)
    options = ("-m", group.path, "-n", "0", "-r", "1", "-t", str(physical_cores()), "-o", "json")
    [measured] = json.loads(run(ENGINE_TOOLS / "llama-bench", *options))
    return fewest_tokens(group.jobs) / measured["avg_ts"] / _units_in(verdicts)[READING]


def _loop_timing(group: Group) -> Timing:
    """In the battle's own order. `Llama` keeps what a prompt shares with the one before."""
    threads, context = physical_cores(), max(len(job.tokens) + job.length for job in group.jobs) + 8
    settings = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": True, "verbose": False}
    started_at = time.perf_counter()
    llama = Llama(str(group.path), n_gpu_layers=-1, n_ctx=context, **settings)
    loaded_at = time.perf_counter()
    for job in sorted(group.jobs, key=lambda job: job.key):
        grammar = job.grammar and LlamaGrammar.from_string(job.grammar, verbose=False)
        for count, token in enumerate(llama.generate(job.tokens, temp=0, grammar=grammar), 1):
            if count == job.length or (grammar and b"}" in llama.detokenize([token])):
                break
    llama.close()
    return Timing(loaded_at - started_at, time.perf_counter() - loaded_at)
