"""The lineups of grading, arena, vision, ping and monitor runs. Each reads its own table of the file."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from appliance.cli.progress import byte_progress
from appliance.config.battle_file import FidelityTable, RunFile, SpeedTable
from appliance.config.model_table import GenerationTable, ModelTable
from appliance.config.resolution import ResolvedConfig
from appliance.config.task_file import category_of, read_tasks
from appliance.core.documents import MAX_QUESTIONS, did_you_mean, read_table, under
from appliance.core.errors import ApplianceError, InputError
from appliance.core.settings import Settings
from appliance.core.suites import Arena, Council, Cycle, Grading, Ping, Scenario, Task, Vision
from appliance.core.wording import without_home
from appliance.evals.arena.scenario_file import read_scenarios
from appliance.evals.vision.example_images import EXAMPLE_INSPECTION, example_images
from appliance.evals.vision.label_file import read_labelled_images
from appliance.runs.preflight import check_keys, check_offline, check_placement, pull_missing

SHIPPED = Path(__file__).with_name("shipped")
_REPLY_TOKENS = 512  # to a customer, or about an image; the panel must hold all replies at once
_ANY_DEFECT = "A defect is any damage, contamination or fault of manufacture that you can see."


def grade_lineup(path: Path) -> ResolvedConfig:
    file = read_table(RunFile, path)
    own = _grading(file, path)
    models, inputs = _without_councils(file.models), _inputs(path, file.grade.prompts)
    return _lineup(file, models, path, lambda common: Grading(**vars(common), **own), inputs)


def arena_lineup(path: Path) -> ResolvedConfig:
    file = _with_short_replies(read_table(RunFile, path))
    table, councils = file.arena, _councils(file, path)
    own: dict[str, Any] = {
        "councils": councils,
        "scenarios": _scenarios(table.scenarios, path),
        "live_judge": table.live_judge and _names(file, [table.live_judge], f"{path}: `arena.live_judge`")[0],
        "panel": _names(file, table.panel, f"{path}: `arena.panel`"),
        "blind_spots": table.blind_spots,
        "usd_per_kwh": table.usd_per_kwh,
        "same_family_jury": file.same_family_jury,
    }
    models, inputs = _without_councils(file.models, councils), _inputs(path, table.scenarios)
    return _lineup(file, models, path, lambda common: Arena(**vars(common), **own), inputs)


def vision_lineup(path: Path) -> ResolvedConfig:
    file = _with_short_replies(read_table(RunFile, path))
    table, councils = file.vision, _councils(file, path)
    members = {name for council in councils for name in council.members}
    viewers = [model for model in file.models if model.role in ("both", "answeronly") or model.label in members]
    if local := next((model for model in viewers if not model.provider), None):
        raise InputError(
            f"{path}: {local.label} is a local file, and images go to endpoints only. Serve it with "
            'llama-server --mmproj or with Ollama, and name it with provider = "openai-compatible" or "ollama".'
        )
    if table.labels and not table.images:
        raise InputError(f"{path}: `vision.images` is missing. Name the folder that `labels` is about.")
    folder = under(path.parent, table.images) if table.images else example_images(file.seed)
    images, unlabelled = read_labelled_images(
        folder, under(path.parent, table.labels) if table.labels else folder / "labels.csv"
    )
    own: dict[str, Any] = {
        "councils": tuple(Council(each.name, each.members, each.members[0]) for each in councils),  # they only vote
        "inspect": table.inspect or (_ANY_DEFECT if table.images else EXAMPLE_INSPECTION),
        "images": images,
        "unlabelled": unlabelled,
        "generated": not table.images,
    }
    inputs = [folder, *(Path(each.image.path) for each in images if each.image)] if table.images else []
    return _lineup(file, viewers, path, lambda common: Vision(**vars(common), **own), inputs, judged=False)


def ping_lineup(path: Path, *, pull: bool, offline: bool) -> ResolvedConfig:
    file = read_table(RunFile, path)
    able, left_out = _able(file, path, pull, offline)
    return _lineup(file, able, path, lambda common: Ping(**vars(common), left_out=left_out), judged=False)


def cycle_lineup(path: Path, *, pull: bool, offline: bool) -> ResolvedConfig:
    file = read_table(RunFile, path)
    own = _grading(file, path)
    able, left_out = _able(file, path, pull, offline)
    judged = sum(table.role != "councilonly" for table in file.models) > 1
    inputs = _inputs(path, file.grade.prompts)
    return _lineup(
        file, able, path, lambda c: Cycle(**vars(c), **own, left_out=left_out), inputs, judged=judged, timed=True
    )


def _inputs(path: Path, named: object) -> list[Path]:
    return [found] if isinstance(named, str) and (found := under(path.parent, named)).exists() else []


def _lineup(
    file: RunFile,
    models: list[ModelTable],
    path: Path,
    build: Callable[[Settings], Settings],
    inputs: Sequence[Path] = (),
    *,
    judged: bool = True,
    timed: bool = False,
) -> ResolvedConfig:
    speed = file.speed if timed else SpeedTable(runs=0, location=file.speed.location)
    return ResolvedConfig(
        file.only(models, speed=speed, fidelity=FidelityTable()), path, build, judged=judged, inputs=inputs
    )


def _able(file: RunFile, path: Path, pull: bool, offline: bool) -> tuple[list[ModelTable], tuple[str, ...]]:
    """A lost file or key says nothing of a model's availability, and must not stop the others."""
    able, problems = [], {}
    for table in file.models:
        try:
            alone = _lineup(file, [table], path, lambda common: Ping(**vars(common)), judged=False)
            check_offline(alone.settings, offline)
            check_keys(alone.settings)
            if alone.missing:
                pull_missing(alone, asked=pull, offline=offline)
                alone = alone.after_pulling()
            check_placement(alone, offline)
            alone.verified(byte_progress)
            able.append(table)
        except ApplianceError as error:
            problems[table.label] = error
    if not able:
        raise next(iter(problems.values()))
    return able, tuple(" ".join(without_home(f"{name} was left out: {why}").split()) for name, why in problems.items())


def _with_short_replies(file: RunFile) -> RunFile:
    generation = GenerationTable.model_validate({"max_tokens": _REPLY_TOKENS} | file.generation.stated())
    return file.only(file.models, generation=generation)


def _without_councils(models: list[ModelTable], kept: Iterable[Council] = ()) -> list[ModelTable]:
    seated = {name for council in kept for name in (*council.members, council.chair)}
    return [table for table in models if table.role != "councilonly" or table.label in seated]


def _names(file: RunFile, typed: Iterable[str], where: str) -> tuple[str, ...]:
    return _chosen({table.label.casefold(): table.label for table in file.models}, typed, where)


def _chosen(known: dict[str, Any], typed: Iterable[str], where: str) -> tuple[Any, ...]:
    names = list(dict.fromkeys(name.casefold() for name in typed))
    if unknown := [name for name in names if name not in known]:
        hint = did_you_mean(unknown[0], known) or f" Known here: {', '.join(known)}."
        raise InputError(f"{where}: there is no {unknown[0]}.{hint}")
    return tuple(known[name] for name in names)


def _councils(file: RunFile, path: Path) -> tuple[Council, ...]:
    councils = []
    names = Counter(name.casefold() for name in (*(m.label for m in file.models), *(c.name for c in file.councils)))
    for table in file.councils:
        where = f"{path}: the council {table.name}"
        if names[table.name.casefold()] > 1:
            raise InputError(f"{where} has the name of another contestant. Rename it.")
        if len(members := _names(file, table.members, where)) < len(table.members):
            raise InputError(f"{where} names a member twice. To seat a model twice, enter it under two names.")
        [chair] = _names(file, [table.chair or members[0]], where)
        councils.append(Council(table.name, tuple(sorted(members)), chair))
    return tuple(sorted(councils, key=lambda council: council.name))


def _scenarios(wanted: list[str] | str | None, path: Path) -> tuple[Scenario, ...]:
    shipped = {scenario.name: scenario for scenario in read_scenarios(SHIPPED / "scenarios.toml")}
    if isinstance(wanted, str) and wanted.casefold() not in shipped:
        return read_scenarios(under(path.parent, wanted))
    return _chosen(shipped, [wanted] if isinstance(wanted, str) else wanted or shipped, f"{path}: `arena.scenarios`")


def _grading(file: RunFile, path: Path) -> dict[str, Any]:
    table = file.grade
    categories: dict[str, list[Task]] = {}
    for task in read_tasks(under(path.parent, table.prompts) if table.prompts else SHIPPED / "prompts.toml"):
        categories.setdefault(task.category, []).append(task)
    chosen = _chosen(categories, map(category_of, table.categories or categories), f"{path}: `grade.categories`")
    asked = tuple(task for tasks in chosen for task in tasks[: table.per_category])
    if len(asked) > MAX_QUESTIONS:
        raise InputError(
            f"{path}: `grade.prompts` holds {len(asked):,} prompts, and the limit is {MAX_QUESTIONS:,}. "
            "Take fewer with `grade.per_category`."
        )
    return {
        "tasks": asked,
        "shipped": not table.prompts,
        "judges": _names(file, table.judges, f"{path}: `grade.judges`"),
        "cross_check": table.cross_check,
        "same_family_jury": file.same_family_jury,
    }
