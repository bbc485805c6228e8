"""Makes a run's digest for the leaderboard."""

from typing import Any

from appliance.core.calls import Reply
from appliance.core.models import Endpoint, Model
from appliance.core.observations import LoadFacts, Observations
from appliance.core.wording import counted, size_text
from appliance.evals.common.councils import Contest, Contestant
from appliance.evals.common.digest import Digest, Game, Grades, Participant, PingOutcome, Remark, Timings, pool_of
from appliance.evals.common.redaction import public_model_id
from appliance.evals.common.result import Hardware, Result, Run
from appliance.evals.speed.method import PHASE
from appliance.evals.speed.result import LENGTH_TOLERANCE, SpeedRow
from appliance.render.figures import figure
from appliance.runs.registry import eval_of


def digest_of(run: Run[Any], result: Result, result_bytes: int) -> Digest:
    settings = run.settings
    entrants = {model.name: Contestant(model.name, (model,)) for model in settings.models}
    entrants |= {each.name: each for each in settings.entrants} if isinstance(settings, Contest) else {}
    evidence = list(eval_of(run.kind).evidence(run, result))
    remarks = [
        *(each for each in evidence if isinstance(each, Remark)),
        *(Remark(row.model, f"KL divergence {figure(row.kld, '.4f')} from {row.reference}") for row in result.fidelity),
        *(Remark(row.model, f"{row.tokens_per_s:.0f} tokens/s") for row in result.speed if row.tokens_per_s),
    ]
    return Digest(
        format=3,
        started_at=min(run.observed.attempts_at, default=0.0),
        kind=run.kind,
        calls=len(run.observed.all_calls),
        result_bytes=result_bytes,
        models=[_participant(each, [text for to, text in remarks if to == name]) for name, each in entrants.items()],
        timings=[
            _timings(run.observed, result.hardware, row, *entrants[row.model].members) for row in result.speed if row.n
        ],
        pings=[each for each in evidence if isinstance(each, PingOutcome)],
        gradings=[each for each in evidence if isinstance(each, Grades)],
        games=[each for each in evidence if isinstance(each, Game)],
    )


def _participant(entrant: Contestant, remarks: list[str]) -> Participant:
    who, model, outcome = (entrant.identity, entrant.name), entrant.members[0], "; ".join(remarks)
    if entrant.chair:
        members = ", ".join(member.name for member in entrant.members)
        return Participant(*who, "council", f"A council of {members}, chaired by {entrant.chair.name}", outcome)
    if isinstance(model.source, Endpoint):
        return Participant(
            *who, "endpoint", f"{public_model_id(model.source.model)} at {model.source.provider}", outcome
        )
    about = [size_text(model.size_bytes), model.variant, f"SHA256 {', '.join(file.sha256 for file in model.files)}"]
    return Participant(*who, "file", ", ".join(filter(None, about)), outcome)


def _timings(observed: Observations, hardware: Hardware, row: SpeedRow, model: Model) -> Timings:
    timed = [call for call in observed.calls_to(model, PHASE) if not call.reply.failure]
    facts = next((load.facts for load in observed.loads if load.id == timed[-1].load_id), LoadFacts())
    asked = observed.prompt_of(f"{PHASE}/1/{model.name}")
    place = {"cpu": "on the CPU", "gpu": "on the GPU", None: "through an endpoint"}
    description = [
        *(hardware.location, hardware.cpu, ", ".join(facts.gpus)),
        place.get(facts.device, f"{facts.gpu_layers} layers on the GPU"),
        facts.n_cpu_moe and f"n_cpu_moe {facts.n_cpu_moe}",
        facts.threads and counted(facts.threads, "thread"),
        *((facts.engine or "").partition(";")[0], f"{asked.generation.max_tokens} tokens"),
    ]
    pool = pool_of(description, hardware.cores, hardware.driver, facts.gpu_uuids, facts.engine, asked)
    # A pool is named for a length, and a shorter reply is over sooner without being faster.
    latencies = row.latencies_s if all(_has_length(call.reply, asked.generation.max_tokens) for call in timed) else []
    return Timings(model.identity, pool, latencies, row.ttft_p50_s, row.tokens_per_s, row.marks)


def _has_length(reply: Reply, tokens: int) -> bool:
    if reply.output_tokens is None or reply.estimated:
        return reply.cut_off
    return abs(reply.output_tokens - tokens) <= LENGTH_TOLERANCE * tokens
