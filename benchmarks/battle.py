"""A whole battle of six quants and one local juror, beside llama-server, a `Llama` loop and the ceiling."""

import json
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click
import tomli_w
from llama_cpp import Llama, LlamaGrammar

from appliance.backends.llama import native
from appliance.backends.telemetry.host import physical_cores
from appliance.engine.record import Record
from appliance.report.folder import RECORD
from benchmarks.commands import APPLIANCE, ENGINE_TOOLS, run
from benchmarks.engine import QUESTIONS
from benchmarks.replay import JUDGING, Group, fewest_tokens, groups_of
from benchmarks.server_peer import serve_all, tuned
from benchmarks.timing import Bench, Row, compared
from benchmarks.turns import seconds_in_turns

_QUANTS = ("q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0", "q2_k")
_JUROR = "smollm2-360m:q4_0"


def suite(bench: Bench) -> Iterator[Row]:
    if not (ENGINE_TOOLS / "llama-server").exists():
        raise click.ClickException("The battle's peers are not built. Run: scripts/build-engine ARCHIVE")
    _prepare(bench)
    # A first battle, which is not timed as a whole, gives the peers their prompts and lengths.
    run(APPLIANCE, "battle", "battle.toml", "--out", "first", "--offline", folder=bench.scratch)
    with Record(bench.scratch / "first" / RECORD, write=False) as record:
        written, read = groups_of(record, written=True), groups_of(record, written=False)
        waves = [wave for load in record.loads() if load.model == _JUROR for wave in load.facts["waves"]]
    yield compared(
        "judging-vs-ceiling", [sum(wave["seconds"] for wave in waves)], [_ceiling_seconds(_judging(read))], 0.9
    )

    setups = tuned(written)
    peers = {
        "battle-vs-server": (partial(serve_all, written, setups), 2),
        "same-calls-vs-server": (partial(serve_all, read, setups | tuned(_judging(read))), 1.2),
    }
    if bench.quick or bench.thorough:
        peers["battle-vs-loop"] = (partial(_loop_all, written), 8 if native.gpus() else 3)
    sides = {name: job for name, (job, _) in peers.items()}
    sides["ours"] = partial(run, APPLIANCE, "battle", "battle.toml", "--fresh", "--offline", folder=bench.scratch)
    repeats = [seconds_in_turns(sides) for _ in range(bench.repeats)]
    for name, (_, target) in peers.items():
        yield compared(name, [each["ours"] for each in repeats], [each[name] for each in repeats], target)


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


def _loop_all(groups: list[Group]) -> None:
    for group in groups:
        _loop(group)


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
