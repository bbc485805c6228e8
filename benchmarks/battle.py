"""A whole battle of six quants and one local juror, beside llama-server, a `Llama` loop and the ceiling."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click
import tomli_w
from llama_cpp import Llama, LlamaGrammar

from appliance.backends.telemetry.host import physical_cores
from appliance.core.llama_build import gpu_backend
from appliance.core.run_folder import RECORD
from appliance.scheduler.record import Record
from benchmarks.commands import APPLIANCE, ENGINE_TOOLS, run
from benchmarks.engine import QUESTIONS
from benchmarks.replay import JUDGING, Group, fewest_tokens, groups_of
from benchmarks.server_peer import server_seconds, tuned
from benchmarks.timing import Bench, Row, compared, seconds

_QUANTS = ("q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0", "q2_k")
_JUROR = "smollm2-360m:q4_0"


def suite(bench: Bench) -> Iterator[Row]:
    if not (ENGINE_TOOLS / "llama-server").exists():
        raise click.ClickException("The battle's peers are not built. Run: scripts/build-engine ARCHIVE")
    _prepare(bench)
    times, setups = defaultdict(list), {}

    def note(side: str, seconds: float) -> None:
        times[side].append(seconds)
        click.echo(f"  {side}: {seconds:.0f} s", err=True)

    for repeat in range(bench.repeats):
        command = (APPLIANCE, "battle", "battle.toml", "--out", f"run-{repeat}", "--offline")
        note("ours", seconds(partial(run, *command, folder=bench.scratch)))
        with Record(bench.scratch / f"run-{repeat}" / RECORD, write=False) as record:
            written, read = groups_of(record, written=True), _judging(groups_of(record, written=False))
            waves = [wave for load in record.loads() if load.model == _JUROR for wave in load.facts.waves]
        note("our judging", sum(wave.seconds for wave in waves))
        note("ceiling", _ceiling_seconds(read))

        setups = setups or {"written": tuned(written), "read": tuned(read)}
        # Both of the server's battles write the same texts, so that part is timed once.
        note("its writing", server_seconds([g for g in written if g.stage != JUDGING], setups["written"]))
        note("server", times["its writing"][-1] + server_seconds(_judging(written), setups["written"]))
        note("same calls", times["its writing"][-1] + server_seconds(read, setups["read"]))
        if bench.quick or bench.thorough:
            note("loop", sum(seconds(partial(_loop, group)) for group in written))

    yield compared("battle-vs-server", times["ours"], times["server"], 2)
    yield compared("same-calls-vs-server", times["ours"], times["same calls"], 1.2)
    if times["loop"]:
        yield compared("battle-vs-loop", times["ours"], times["loop"], 8 if gpu_backend() else 3)
    yield compared("judging-vs-ceiling", times["our judging"], times["ceiling"], 0.9)


def _prepare(bench: Bench) -> None:
    """The questions are given, because those that such small models propose draw only short answers."""
    questions, tokens = (3, 96) if bench.quick else (16, 256)
    models = [{"model": f"smollm2-135m:{quant}", "role": "answeronly"} for quant in _QUANTS]
    battle = {
        **{"topic": "Everyday science", "language": "en", "questions": QUESTIONS[:questions], "same_family_jury": True},
        **{"generation": {"max_tokens": tokens}, "speed": {"runs": 0}, "fidelity": {"reference": False}},
        "models": [*models, {"model": _JUROR, "role": "judgeonly"}],
    }
    (bench.scratch / "battle.toml").write_text(tomli_w.dumps(battle))
    shutil.copy(Path(__file__).parents[1] / "models.lock", bench.scratch)
    run(APPLIANCE, "pull", "smollm2-135m", *(f"--quant={quant}" for quant in _QUANTS), folder=bench.scratch)
    run(APPLIANCE, "pull", _JUROR, folder=bench.scratch)


def _judging(groups: list[Group]) -> list[Group]:
    return [group for group in groups if group.stage == JUDGING]


def _ceiling_seconds(groups: list[Group]) -> float:
    options = ("-m", groups[0].path, "-n", "0", "-t", str(physical_cores()), "-o", "json")
    [measured] = json.loads(run(ENGINE_TOOLS / "llama-bench", *options))
    return fewest_tokens([job for group in groups for job in group.jobs]) / measured["avg_ts"]


def _loop(group: Group) -> None:
    """In the battle's own order. `Llama` keeps what a prompt shares with the one before."""
    threads, context = physical_cores(), max(len(job.tokens) + job.length for job in group.jobs) + 8
    settings = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": True, "verbose": False}
    llama = Llama(str(group.path), n_gpu_layers=-1, n_ctx=context, **settings)
    for job in sorted(group.jobs, key=lambda job: job.key):
        grammar = job.grammar and LlamaGrammar.from_string(job.grammar, verbose=False)
        for count, token in enumerate(llama.generate(job.tokens, temp=0, grammar=grammar), 1):
            if count == job.length or (grammar and b"}" in llama.detokenize([token])):
                break
    llama.close()
