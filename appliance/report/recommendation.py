"""Which file to run, by a stated rule. Absent evidence is never a pass."""

import shlex
from dataclasses import dataclass

from appliance.core.settings import Battle
from appliance.core.wording import printable, size_text
from appliance.report.fidelity import is_coarse
from appliance.report.measurements import Row
from appliance.report.result import Result
from appliance.stats.duels import FEWEST_QUESTIONS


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


def recommend(battle: Battle, result: Result, usage: dict[str, Row]) -> Row | None:
    """None where no two files of one model competed. `usage` says how each file would run at `use_context`."""
    if (reference := battle.reference) is None:
        return None
    limits = battle.fidelity
    names = [model.name for model in battle.contestants if model.base == reference.base and model.is_local]
    candidates = sorted((_candidate(name, names, battle, result, usage) for name in names), key=lambda c: c.size_bytes)
    chosen, runner_up, *_ = [*(each for each in candidates if not each.objections), None, None]
    doubts = [f"The reference {reference.name} is below Q8_0, so every divergence is understated."] * is_coarse(
        reference
    )
    doubts += ["The duels give no evidence for or against it."] * bool(chosen and chosen.beaten_by is None)
    interval = next(
        (row["kld_interval"] for row in result["fidelity"] if chosen and row["model"] == chosen.model), [0, 0]
    )
    doubts += ["The interval of its divergence reaches past max_kld."] * (not interval or interval[1] >= limits.max_kld)
    place = candidates.index(chosen) if chosen else None
    steps = [] if place is None else [("down", candidates[:place][-1:]), ("up", candidates[place + 1 :][:1])]
    return {
        "model": chosen and chosen.model,
        "headline": f"Run {chosen.model}{' (provisional)' * bool(doubts)}" if chosen else "No file qualifies",
        "provisional": bool(chosen and doubts),
        "rule": (
            f"The rule: the smallest file that fits at a context of {limits.use_context:,}, "
            f"strays from {reference.name} by a mean KL divergence under {limits.max_kld:g} (a convention), "
            "and was not clearly beaten in the duels by another file of its model."
        ),
        "evidence": [
            *(
                [_evidence(chosen, usage[chosen.model]), *doubts]
                if chosen
                else [f"{c.model}: {'; '.join(c.objections)}." for c in candidates]
            ),
            *(_step(direction, chosen, other) for direction, others in steps for other in others if chosen),
            *([f"The runner-up is {runner_up.model}."] if runner_up else []),
        ],
        "runner_up": runner_up and runner_up.model,
        "command": chosen and _command(usage[chosen.model], limits.use_context),
        "max_kld": limits.max_kld,
        "candidates": [vars(each) for each in candidates],
    }


def _candidate(name: str, rivals: list[str], battle: Battle, result: Result, usage: dict[str, Row]) -> Candidate:
    def own(rows: list[Row], key: str = "model") -> Row:
        return next((row for row in rows if row[key] == name), {})

    kld, fits, beaten_by = own(result["fidelity"]).get("kld"), usage.get(name, {}).get("fits"), None
    if not result["jury_doubt"] and len(result["questions"]) >= FEWEST_QUESTIONS and own(result["ranking"])["peer"]:
        clear = [
            (p["a"], p["b"]) if p["difference"] > 0 else (p["b"], p["a"]) for p in result["pairs"] if p["separated"]
        ]
        beaten_by = [winner for winner, loser in clear if loser == name and winner in rivals]
    unmeasured = "it is the reference, whose own divergence is unmeasured" if name == battle.fidelity.reference else ""
    objections = {
        "it does not fit" if fits is False else "whether it fits is unknown": not fits,
        unmeasured or "its divergence is unmeasured": kld is None,
        f"its divergence is {kld or 0:.4f}": kld is not None and kld >= battle.fidelity.max_kld,
        f"it was clearly beaten by {', '.join(beaten_by or [])}": bool(beaten_by),
    }
    size, pace = own(result["models"], "name")["size_bytes"], own(result["speed"]).get("tokens_per_s")
    return Candidate(name, size, fits, kld, beaten_by, pace, [text for text, holds in objections.items() if holds])


def _evidence(chosen: Candidate, usage: Row) -> str:
    duels = "" if chosen.beaten_by is None else " No file of its model clearly beat it."
    fits = f"fits with n_cpu_moe = {usage['n_cpu_moe']}" if usage.get("n_cpu_moe") else "fits"
    return f"It has {size_text(chosen.size_bytes)}, {fits}, and has a KL divergence of {chosen.kld:.4f}.{duels}"


def _step(direction: str, chosen: Candidate, other: Candidate) -> str:
    changes = [f"{size_text(abs(other.size_bytes - chosen.size_bytes))} {'more' if direction == 'up' else 'less'}"]
    if chosen.tokens_per_s and other.tokens_per_s:
        changes.append(f"{other.tokens_per_s / chosen.tokens_per_s - 1:+.0%} tokens/s")
    if other.kld is not None and not any("divergence is" in objection for objection in other.objections):
        changes.append(f"a divergence of {other.kld:.4f}")
    return f"A step {direction}, {other.model}: {'; '.join([', '.join(changes), *other.objections])}."


def _command(usage: Row, context: int) -> str:
    home, path = ("~/", usage["path"][2:]) if usage["path"].startswith("~/") else ("", usage["path"])
    flags = usage.get("flags", ["-ngl", "999"] if usage["device"] == "gpu" else [])  # release 0.2.0 recorded none
    arguments = [path, "-c", str(min(context, usage["context"])), "-np", "1", *flags]
    return f"llama-server -m {home}{shlex.join(map(printable, arguments))}"
