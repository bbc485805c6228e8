"""Replays GPT-4's verdicts from the QLoRA study through staged and fixed battles, and counts their work."""

import csv
import json
from collections import defaultdict
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np
from scipy.special import stdtrit

from appliance.core.calls import Call, Reply
from appliance.core.settings import SpeedSettings
from appliance.evals.battle.looks import look_at
from appliance.evals.battle.settings import Battle
from appliance.evals.battle.transcript import Transcript
from appliance.scheduler.rehearsal import made_up_reply
from appliance.stats.duels import Duels
from appliance.stats.intervals import LEVEL
from appliance.stats.sequential import win_shares
from benchmarks.simulation import play, scripted_model, seats_of
from benchmarks.work import LOAD, Work, in_readings, loads_in

COUNTS = Path(__file__).with_name("replay_counts.json")  # for the battle benchmark

# gpt-4 is left out, because a field with it is decided at once.
_MODELS = ("gpt-3.5", "guanaco-13b", "guanaco-30b", "guanaco-65b", "guanaco-7b", "vicuna-13b")
_TUNED_ON = (
    _MODELS,
    ("guanaco-13b", "guanaco-65b", "guanaco-7b", "vicuna-13b"),
    ("gpt-3.5", "guanaco-30b", "guanaco-65b"),
)
FIELDS = [field for size in (3, 4, 5) for field in combinations(_MODELS, size) if field not in _TUNED_ON]
_MAX_QUESTIONS = 1000  # as shipped
_RUNS, _FIXED_DRAWS, _ENOUGH = 20, 100, 0.9
_FIXED_SIZES = (8, 12, 16, 24, *range(32, 953, 16))

Field = tuple[str, ...]


@cache
def _verdicts(path: Path) -> dict[tuple[str, str, str], float]:
    with path.open() as file:
        return {(row["question"], row["a"], row["b"]): float(row["p_a"]) for row in csv.DictReader(file)}


def _battle(path: Path, field: Field) -> Battle:
    models = [scripted_model(name, name, "answeronly") for name in field]
    questions = tuple(sorted({question for question, _, _ in _verdicts(path)}))
    juror = scripted_model("juror", "outside", "judgeonly", local=True)
    return Battle(topic="Any", models=(*models, juror), questions=questions, speed=SpeedSettings(runs=0))


def _play(path: Path, battle: Battle) -> tuple[Transcript, dict[str, float]]:
    verdicts, work = _verdicts(path), Work()
    codes = {model.name: f"m{number}" for number, model in enumerate(battle.models)}  # a name would be masked
    names = {code: name for name, code in codes.items()}

    def reply_to(call: Call) -> Reply:
        work.count(call)
        if call.phase == "answer":
            return Reply(f"{codes[call.model.name]} has an answer to {call.prompt.messages[-1].text}")
        if call.phase == "audit":  # the data have no controls, and GPT-4 is taken to pass
            share = float("/ab/" in call.key)
        elif call.phase == "duel":
            question, first, second = seats_of(call)
            share = verdicts.get((question, names[first[:2]], names[second[:2]]), 0.5)  # a missing verdict is a tie
        else:
            return made_up_reply(call)
        return Reply(probabilities=(share, 1 - share))

    transcript = play(battle, reply_to)
    return transcript, {**work.units, LOAD: loads_in(transcript)}


@dataclass(frozen=True)
class Staged:
    decided: float
    wrong: float  # named a model that loses by more than the margin on all 953 questions
    questions: float
    units: dict[str, float]
    fixed_size: int  # of the smallest 2.0 battle that decides this field often enough


def _study(path: Path, field: Field) -> Staged:
    battle, runs = _battle(path, field), []
    everything = _play(path, replace(battle, method="2.0", min_attacks=1))[0].duel_arrays(field)
    wins = everything.wins(ties=True) + np.eye(len(field))
    truth = dict(zip(field, (wins / (wins + wins.T)).min(axis=1), strict=True))
    for seed in range(_RUNS):
        staged = replace(battle, max_questions=_MAX_QUESTIONS, seed=1000 * FIELDS.index(field) + seed)
        transcript, units = _play(path, staged)
        named = look_at(staged, transcript).named if transcript.ended == "decided" else None
        runs.append((named, len(transcript.questions), units))
    named, questions, units = zip(*runs, strict=True)
    return Staged(
        decided=fmean(name is not None for name in named),
        wrong=fmean(name is not None and truth[name] < 0.5 - battle.margin for name in named),
        questions=fmean(questions),
        units={unit: round(fmean(each[unit] for each in units), 1) for unit in units[0]},
        fixed_size=next(size for size in _FIXED_SIZES if _often_decides(everything, size, battle.margin)),
    )


def _often_decides(duels: Duels, size: int, margin: float) -> bool:
    """The fixed battle looks once, at 5% for each pair, and does not pay for the size of its field."""
    chance, misses = np.random.default_rng(size), 0
    for _ in range(_FIXED_DRAWS):
        kept = np.isin(duels.question, chance.choice(duels.question.max() + 1, size, replace=False))
        sample = Duels(duels.size, duels.a[kept], duels.b[kept], duels.share[kept], duels.question[kept])
        lower = win_shares(sample).lower(np.full((duels.size, duels.size), stdtrit(size - 1, 1 - LEVEL))) + np.eye(
            duels.size
        )
        misses += lower.min(axis=1).max() <= 0.5 - margin
        if misses > round((1 - _ENOUGH) * _FIXED_DRAWS):
            return False
    return True


def _fixed_units(path: Path, contestants: int, size: int) -> dict[str, float]:
    """A round robin does the same work on every field of one size."""
    battle = _battle(path, _MODELS[:contestants])
    return _play(path, replace(battle, method="2.0", questions=battle.questions[:size]))[1]


def replay_rows(pool: Executor, path: Path) -> list[list[object]]:
    """Also writes the counts."""
    studies = dict(zip(FIELDS, pool.map(partial(_study, path), FIELDS), strict=True))
    size = max(each.fixed_size for each in studies.values())
    fixed = cache(partial(_fixed_units, path))
    counts = [{"staged": each.units, "fixed": fixed(len(field), size)} for field, each in studies.items()]
    COUNTS.write_text("[\n" + ",\n".join(map(json.dumps, counts)) + "\n]\n")
    groups = defaultdict(list)
    for field in FIELDS:
        groups[f"Of {len(field)}"].append(field)
    rows = [
        [
            "Fields",
            "Number",
            "Decided",
            "Wrongly",
            "Questions",
            f"Less work than 2.0 on {size}",
            "Than 2.0 sized for each",
        ]
    ]
    for name, fields in {**groups, "All": FIELDS}.items():
        own = [studies[field] for field in fields]
        ratios = (
            geometric_mean(
                in_readings(fixed(len(f), each or studies[f].fixed_size)) / in_readings(studies[f].units)
                for f in fields
            )
            for each in (size, None)
        )
        decided = f"{fmean(e.decided for e in own):.1%} (lowest {min(e.decided for e in own):.0%})"
        wrong, questions = f"{fmean(e.wrong for e in own):.1%}", round(fmean(e.questions for e in own))
        rows.append([name, len(fields), decided, wrong, questions, *(f"{ratio:.2f} times" for ratio in ratios)])
    return rows
