"""Makes a run's digest, and so decides which runs are comparable."""

import hashlib
import json
from dataclasses import asdict
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from appliance.core.calls import Reply, phase_of
from appliance.core.models import Model
from appliance.core.models import Weights
from appliance.core.calls import recorded_fields
from appliance.core.settings import Settings
from appliance.core.suites import Contest, Contestant
from appliance.core.wording import counted, size_text
from appliance.scheduler.record import Record
from appliance.evals.speed import method as speed
from appliance.evals.arena.panel import LIVE_SCALE, PANEL_SCALE
from appliance.evals.grading.method import CLASSES
from appliance.evals.common.digest import GRADED_ANSWER, Digest, Game, Marked, Pinged, Player, Timed, Who
from appliance.evals.common.measurements import Row
from appliance.evals.common.redaction import public_model_id
from appliance.evals.common.result import Result
from appliance.render.tables import figure
from appliance.evals.speed.result import LENGTH_TOLERANCE
from appliance.stats.summaries import mean


def digest_of(record: Record, settings: Settings, result: Result, result_bytes: int) -> Digest:
    entrants = {model.name: Contestant(model.name, (model,)) for model in settings.models}
    entrants |= {each.name: each for each in settings.entrants} if isinstance(settings, Contest) else {}
    outcomes = _outcomes(result)
    return Digest(
        format=2,
        started_at=record.observations().started_at,
        kind=result["kind"],
        calls=len(record),
        result_bytes=result_bytes,
        models=[_who(entrant, outcomes[name]) for name, entrant in entrants.items()],
        timings=list(_timings(record, result, entrants)),
        pings=[
            Pinged(_identity(entrants[row["model"]]), row["error"], row["status"], row["response_s"])
            for row in result.get("availability", [])
        ],
        gradings=list(_gradings(result, entrants)) if "grading" in result else [],
        games=[_game(result, each, entrants) for each in result["rounds"] if each["order"]]
        if "standings" in result
        else [],
    )


def _hash(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def _pool(description: list[object], *unspoken: object) -> str:
    return f"{'; '.join(str(part) for part in description if part)} [{_hash(description, unspoken)[:8]}]"


def _identity(entrant: Contestant) -> str:
    if entrant.chair is None:
        return entrant.members[0].identity
    return _hash(sorted(member.identity for member in entrant.members), entrant.chair.identity)


def _settings(entrant: Contestant) -> str:
    def words(model: Model) -> str:
        own = model.generation
        return (
            f"{own.max_tokens} tokens, temperature {own.temperature:g}"
            + f", thinking {own.thinking_budget}" * own.thinking
            + "".join(f", {key} {_hash(value)[:6] if key == 'system' else value}" for key, value in own.extras.items())
        )

    each = [words(model) for model in sorted(entrant.models, key=lambda model: model.identity)]
    return each[0] if len(set(each)) == 1 else " / ".join(each)


def _who(entrant: Contestant, outcomes: list[str]) -> Who:
    who, source, outcome = (_identity(entrant), entrant.name), entrant.members[0].source, "; ".join(outcomes)
    if entrant.chair:
        members = ", ".join(member.name for member in entrant.members)
        return Who(*who, "council", f"A council of {members}, chaired by {entrant.chair.name}", outcome)
    if isinstance(source, Weights):
        hashes, size = ", ".join(file.sha256 for file in source.files), sum(file.size for file in source.files)
        return Who(*who, "file", f"{size_text(size)}, SHA256 {hashes}", outcome)
    return Who(*who, "endpoint", f"{public_model_id(source.model)} at {source.provider}", outcome)


def _outcomes(result: Result) -> dict[str, list[str]]:
    """A battle's score, a divergence and a recall hold for their own run alone, so they are listed and never pooled."""
    said = defaultdict(list)
    for row in result.get("ranking", []):
        field = f"among {len(result['ranking'])} on {result['topic'][:80]}"
        place = f"score {figure(row['score'], scale=100)}, bracket {row['group']}" if row["group"] else "unranked"
        said[row["model"]].append(f"{place} {field}")
    for row in result["fidelity"]:
        said[row["model"]].append(f"KL divergence {figure(row['kld'], '.4f')} from {row['reference']}")
    for row in result.get("detection", []):
        said[row["model"]].append(f"recall {figure(row['recall'], '.1%')}, precision {figure(row['precision'], '.1%')}")
    for row in result.get("standings", []):
        said[row["model"]].append(f"won {row['wins']} of {counted(row['rounds'], 'round')}")
    for row in result.get("grading", []):
        said[row["model"]].append(f"graded {figure(row['overall'])}")
    for row in result["speed"]:
        said[row["model"]] += [f"{row['tokens_per_s']:.0f} tokens/s"] if row["tokens_per_s"] else []
    for row in result.get("availability", []):
        said[row["model"]].append(row["error"] or "answered its ping")
    return said


def _timings(record: Record, result: Result, entrants: dict[str, Contestant]) -> Iterator[Timed]:
    if rows := [row for row in result["speed"] if row["n"]]:
        timed = [call for call in record.calls() if phase_of(call.key) == speed.PHASE and not call.reply.failure]
        last_loads = {call.model: call.load_id for call in timed}
        facts: dict[int | None, Row] = {load.id: {k: v for k, v in vars(load.facts).items() if v} for load in record.loads()}
        for row in rows:
            name = row["model"]
            asked = asdict(record.observations().prompt_of(f"{speed.PHASE}/1/{name}"))
            pool = _speed_pool(result["hardware"], facts.get(last_loads[name], {}), asked)
            # A pool is named for a length, and a shorter reply is over sooner without being faster.
            equal = all(_has_length(c.reply, asked["generation"]["max_tokens"]) for c in timed if c.model == name)
            latencies = row["latencies_s"] if equal and row["p50_s"] is not None else []
            figures = latencies, row["ttft_p50_s"], row["tokens_per_s"], row["marks"]
            yield Timed(_identity(entrants[name]), pool, *figures)


def _has_length(reply: Reply, tokens: int) -> bool:
    if reply.output_tokens is None or reply.estimated:
        return reply.cut_off
    return abs(reply.output_tokens - tokens) <= LENGTH_TOLERANCE * tokens


def _speed_pool(hardware: Row, facts: Row, asked: Row) -> str:
    place = {"cpu": "on the CPU", "gpu": "on the GPU", None: "through an endpoint"}
    description = [
        *(hardware.get("location"), hardware.get("cpu"), ", ".join(facts.get("gpus", []))),
        place.get(facts.get("device"), f"{facts.get('gpu_layers')} layers on the GPU"),
        facts.get("n_cpu_moe") and f"n_cpu_moe {facts['n_cpu_moe']}",
        facts and counted(facts["threads"], "thread"),
        facts.get("engine", "").partition(";")[0],
        f"{asked['generation']['max_tokens']} tokens",
    ]
    rig = [hardware.get("cores"), hardware.get("driver"), facts.get("gpu_uuids"), facts.get("engine")]
    return _pool(description, rig, asked["messages"], asked["generation"])


def _gradings(result: Result, entrants: dict[str, Contestant]) -> Iterator[Marked]:
    # By content, so that the order of a file's rows changes nothing.
    contents = {q["id"]: (q["category"], q["text"], q["notes"], q["system"]) for q in result["questions"]}
    prompts = sorted(contents.values())
    numbers = {content: number for number, content in enumerate(prompts)}
    categories = dict(Counter(category for category, *_ in prompts))
    by_judge = defaultdict(list)
    for answer in result["answers"]:
        if mark := answer["mark"]:
            text, value = int(_hash(answer["text"])[:8], 16), round(mark["score"] * 1e6)
            graded = numbers[contents[answer["question"]]], text, value, CLASSES.index(mark["verdict"])
            by_judge[answer["model"], mark["judge"]].append(graded)
    for (name, judge_name), answers in by_judge.items():
        [judge] = entrants[judge_name].members
        # Not by the name that the file gave it, which may change.
        source = judge.source
        called = f"the file {judge.identity[:12]}" if isinstance(source, Weights) else public_model_id(source.model)
        description: list[object] = [counted(len(prompts), "prompt"), f"judged by {called}", _jury(result)]
        pool = _pool(description, prompts, judge.identity, recorded_fields(judge.judging), result["method_revision"])
        packed = np.array(answers, GRADED_ANSWER).tobytes()
        yield Marked(_identity(entrants[name]), _settings(entrants[name]), pool, categories, packed)


def _jury(result: Result) -> str:
    return "judges may be kin" if result["same_family_jury"] else "judges of other families"


def _game(result: Result, played: Row, entrants: dict[str, Contestant]) -> Game:
    scenario = played["briefing"], [turn["customer"] for turn in played["turns"]]
    players = [
        Player(
            model=_identity(entrants[name]),
            settings=_settings(entrants[name]),
            said=_hash(scenario, [turn["replies"][name]["text"] for turn in played["turns"]])[:16],
            won=played["winner"] == name,
            panel=played["means"][name] / PANEL_SCALE,
            live=mean(turn["live"][name] / LIVE_SCALE for turn in played["turns"] if turn["live"]),
            upvotes=played["upvotes"][name],
            votes=len(played["ballots"]),
            decisive_turns=sum(turn["decisive"] and turn["leader"] == name for turn in played["turns"]),
            cost_usd=played["cost_usd"][name],
        )
        for name in played["order"]
    ]
    pool, setting = _pool([_jury(result)], result["method_revision"]), _hash(scenario, result["seed"])[:16]
    return Game(pool, setting, played["small_panel"], players)
