"""What a run would do and cost, found by rehearsing it."""

from dataclasses import dataclass, replace
from pathlib import Path

from appliance.backends.llama.estimate import Pace
from appliance.backends.machine import Assumed, Survey
from appliance.backends.planning import Plan, Planner
from appliance.config.resolution import Config
from appliance.core.calls import Reply, cost_usd
from appliance.core.models import Endpoint, Model
from appliance.core.settings import Settings
from appliance.core.workload import Workload
from appliance.evals.common.cost import total_usd
from appliance.gguf.shape import Shape
from appliance.runs.extending import extended
from appliance.runs.preflight import Workspace, local_planners, resolve, without_unusable
from appliance.runs.registry import eval_of
from appliance.runs.trust import machines_of, transfers_of
from appliance.scheduler.rehearsal import Rehearsal, rehearse
from appliance.stats.summaries import total

# Round figures, as for local models: expect a duration to be off by a factor of two.
_API_SECONDS_PER_CALL, _API_TOKENS_PER_S = 1.0, 60


@dataclass(frozen=True)
class PlannedModel:
    name: str
    families: tuple[str, ...]
    role: str
    calls: int
    loads: int
    prompt_tokens: int
    output_tokens: int
    cost_usd: float | None = 0.0
    duration_s: float | None = None
    placement: str | None = None  # for batched calls
    n_cpu_moe: int | None = None
    slots: int | None = None
    timed_placement: str | None = None
    timed_n_cpu_moe: int | None = None


@dataclass(frozen=True)
class Coverage:
    a: str
    b: str
    jurors: list[str]


@dataclass(frozen=True)
class PlannedTransfer:
    kind: str  # "prompts", "key" or "file"
    what: str
    to: str
    approved: bool


@dataclass(frozen=True)
class Extent:
    calls: int
    model_loads: int
    cost_usd: float | None
    duration_s: float | None


@dataclass(frozen=True)
class DryRun:
    """The figures suppose that nothing fails, that every text reaches its limit, and that no stage decides."""

    kind: str
    method: str
    calls: int
    calls_by_phase: dict[str, int]
    sampled: bool
    model_loads: int
    cost_usd: float | None
    download_bytes: float | None
    duration_s: float | None
    max_cost_usd: float | None
    models: list[PlannedModel]
    coverage: list[Coverage]
    missing: list[str]
    transfers: list[PlannedTransfer]
    warnings: list[str]
    first_stage: Extent | None  # of a battle that may go on for more


def dry_run(kind: str, config: Config, workspace: Workspace, assumed: Assumed, earlier: Path | None = None) -> DryRun:
    resolved = resolve(kind, without_unusable(kind, config, workspace), workspace)
    settings, planners = resolved.settings, local_planners(resolved, workspace.offline)
    warnings = [*settings.false_labels, *settings.left_out, *settings.notes]
    if earlier:
        settings = extended(kind, settings, earlier, workspace.runs_dir)
        warnings.append(f"The figures include the calls that {earlier} already has, and that will cost nothing.")

    def planned(settings: Settings, warnings: list[str]) -> tuple[Rehearsal, list[PlannedModel], Extent]:
        rehearsal = rehearse(eval_of(kind).method(settings), settings.seed)
        rows = [_counted(model, settings, rehearsal) for model in settings.models]
        rows = [
            _placed(row, planners[row.name][0], rehearsal.workloads[row.name], survey, warnings)
            if row.name in planners
            else row
            for row in rows
        ]
        usd, seconds = total_usd(row.cost_usd for row in rows), total(row.duration_s for row in rows)
        return rehearsal, rows, Extent(rehearsal.calls_by_phase.total(), sum(row.loads for row in rows), usd, seconds)

    with Survey(assumed) as survey:
        rehearsal, models, most = planned(settings, warnings)
        first_stage = planned(first, [])[2] if (first := eval_of(kind).first_stage(settings)) else None
    machines = dict.fromkeys(to for model in settings.models for to in machines_of(model))
    return DryRun(
        **vars(most),
        first_stage=first_stage,
        kind="plan",
        method=settings.method_version,
        calls_by_phase=dict(rehearsal.calls_by_phase),
        sampled=rehearsal.is_sampled,
        download_bytes=total([0, *(planners[name][1] if name in planners else None for name in resolved.located)]),
        max_cost_usd=settings.max_cost_usd,
        models=models,
        coverage=[Coverage(*pair, jurors) for pair, jurors in eval_of(kind).jurors(settings).items()],
        missing=resolved.missing,
        transfers=[
            *(PlannedTransfer("prompts", "questions and answers", to, approved=True) for to in machines),
            *(PlannedTransfer(**vars(each), approved=ok) for each, ok in transfers_of(settings, resolved).items()),
        ],
        warnings=warnings,
    )


def _counted(model: Model, settings: Settings, rehearsal: Rehearsal) -> PlannedModel:
    name, tokens_in, tokens_out = model.name, rehearsal.tokens_in[model.name], rehearsal.tokens_out[model.name]
    calls, loads = rehearsal.calls_by_model[name], rehearsal.workloads[name].loads
    row = PlannedModel(name, model.families, model.role, calls, loads, tokens_in, tokens_out)
    if not isinstance(source := model.source, Endpoint):
        return row
    # Timed calls run one at a time, and the others side by side.
    timed = settings.speed.runs * settings.speed.max_tokens if model.competes else 0
    side_by_side_s = calls * _API_SECONDS_PER_CALL + (tokens_out - timed) / _API_TOKENS_PER_S
    usd = cost_usd(source.price, Reply(prompt_tokens=tokens_in, output_tokens=tokens_out))
    return replace(row, cost_usd=usd, duration_s=side_by_side_s / source.concurrency + timed / _API_TOKENS_PER_S)


def _placed(
    row: PlannedModel, planner: Planner, workload: Workload, survey: Survey, warnings: list[str]
) -> PlannedModel:
    planner.check(survey)
    plan = planner.plan(survey, planner.machine(survey), workload)
    if crowding := planner.crowding(survey, plan.machine, timed=bool(plan.timed)):
        stops = " A run would stop before it times the model." if plan.timed else ""
        warnings.append(
            f"{row.name} is placed worse than on {crowding.alone}, because {crowding}.{stops} "
            "Stop them, or plan for free cards with --vram."
        )
    loads = row.loads + (workload.switches if plan.needs_reloads else 0)
    row = replace(row, loads=loads, duration_s=_local_seconds(planner.shape, plan, workload, loads))
    if batched := plan.batched:
        row = replace(
            row, placement=str(batched.offload), n_cpu_moe=batched.offload.n_cpu_moe, slots=batched.params.slots
        )
    if timed := plan.timed:
        row = replace(row, timed_placement=str(timed.offload), timed_n_cpu_moe=timed.offload.n_cpu_moe)
    return row


def _local_seconds(shape: Shape, plan: Plan, workload: Workload, loads: int) -> float:
    seconds = load_s = 0.0
    for timed in (True, False):
        if placement := plan.placement(timed=timed):
            pace = Pace(shape, placement.offload, plan.machine.cores)
            seconds += sum(pace.wave_seconds(wave, placement.params) for wave in workload.waves if wave.timed == timed)
            load_s = pace.load_seconds
    return seconds + loads * load_s
