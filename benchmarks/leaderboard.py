"""The leaderboard over years of monitoring, and what a later arena turn costs."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from appliance.core.progress import silent
from appliance.core.run_folder import DIGEST, RECORD, RESULT
from appliance.evals.common.digest import GRADED_ANSWER, Digest, parse_digest, write_digest
from appliance.scheduler.record import Record
from appliance.store.pull import DownloadSpec, Puller
from benchmarks.commands import APPLIANCE, run
from benchmarks.timing import Bench, Row, seconds, within
from tests.support.chat import ChatServer
from tests.support.cli import write_battle

_RUNS, _ARENA_EVERY, _MODELS = 5000, 20, 6
_SIX_HOURS_S = 6 * 3600


def suite(bench: Bench) -> Iterator[Row]:
    _years_of_runs(bench.scratch)
    assert len(json.loads(run(APPLIANCE, "leaderboard", "--json", folder=bench.scratch))["runs"]) == _RUNS
    for command, limit in ((["leaderboard"], 2), (["leaderboard", "--json"], 2), (["export"], 5)):
        times = [seconds(lambda c=command: run(APPLIANCE, *c, folder=bench.scratch)) for _ in range(bench.repeats)]
        yield within(f"{' '.join(command)} of {_RUNS} runs", median(times), limit, "s")
    yield _later_turns(bench.scratch)


def _years_of_runs(scratch: Path) -> None:
    """One real cycle and one real arena, repeated at other times with other latencies, answers and winners."""
    (made := scratch / "made").mkdir()
    with ChatServer() as server:
        models = [server.model(f"m{n}", role="answeronly") for n in range(_MODELS)]
        models += [server.model(f"judge{n}", role="judgeonly") for n in range(3)]
        file = write_battle(models, str(made / "file.toml"), speed={"runs": 3})
        run(APPLIANCE, "monitor", file, "--once", folder=made)
        run(APPLIANCE, "arena", file, folder=made)
    cycle, arena = sorted((made / "runs").iterdir())
    chance = random.Random(1)
    for number in range(_RUNS):
        source = cycle if number % _ARENA_EVERY else arena
        (folder := scratch / "runs" / f"run-{number:05}").mkdir(parents=True)
        for name in (RECORD, RESULT):
            (folder / name).hardlink_to(source / name)  # a link keeps the record's state, which the digest holds
        write_digest(folder, _varied(parse_digest((source / DIGEST).read_bytes()), number, chance))


def _varied(digest: Digest, number: int, chance: random.Random) -> Digest:
    def shuffled(players: list) -> list:
        order = enumerate(chance.sample(players, len(players)))
        return [each._replace(won=not place, said=f"{each.said}{number}") for place, each in order]

    def reworded(packed: bytes) -> bytes:
        answers = np.frombuffer(packed, GRADED_ANSWER).copy()
        answers["text"] = number
        return answers.tobytes()

    return digest._replace(
        started_at=digest.started_at + number * _SIX_HOURS_S,
        timings=[each._replace(latencies_s=[chance.gauss(8, 1) for _ in range(3)]) for each in digest.timings],
        gradings=[each._replace(answers=reworded(each.answers)) for each in digest.gradings],
        games=[
            game._replace(setting=f"{game.setting}{number}", players=shuffled(game.players)) for game in digest.games
        ],
    )


def _later_turns(scratch: Path) -> Row:
    """Prompt tokens evaluated in turns two and three, against those that their prompts hold."""
    specs = [DownloadSpec(f"smollm2-135m:{label}") for label in ("q8_0", "q4_k_m")]
    paths = [model.paths[0] for model in Puller(specs, silent).pull().models]
    with ChatServer() as server:
        models = [*({"model": str(path)} for path in paths), server.model("judge", role="judgeonly")]
        file = write_battle(models, str(scratch / "arena.toml"), generation={"max_tokens": 96})
        run(APPLIANCE, "arena", file, "--out", "arena", folder=scratch)
    with Record(scratch / "arena" / RECORD, write=False) as record:
        later = [call.reply for call in record.calls() if call.key.startswith("turn/") and "/t1/" not in call.key]
    held = sum(reply.prompt_tokens for reply in later)
    evaluated = held - sum(reply.cached_tokens for reply in later)
    return Row("later-arena-turns", evaluated, held, held / evaluated, 4, "tokens")
