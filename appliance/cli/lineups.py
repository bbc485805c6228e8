"""The lineups of battles, speed runs and fidelity runs."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

from appliance.config.battle_file import BattleFile, FidelityTable, RunFile, SpeedTable
from appliance.config.resolution import ResolvedConfig
from appliance.core.documents import read_table, read_text, under, validate
from appliance.core.errors import InputError
from appliance.core.settings import Battle, FidelityRun, Settings, files_of_one_model
from appliance.evals.battle.question_file import questions_of
from appliance.evals.fidelity.reference import check_vocabularies

_SPEED_RUNS = 10  # three samples make a poor P95


def battle_lineup(path: Path) -> ResolvedConfig:
    file = read_table(BattleFile, path)

    def build(common: Settings) -> Battle:
        most_precise = next((model.name for model in files_of_one_model(common.models)), None)
        reference = most_precise if file.fidelity.reference is None else common.fidelity.reference
        fidelity = replace(common.fidelity, reference=reference)
        own = file.model_dump(include={field.name for field in fields(Battle)} - vars(common).keys())
        own |= {"fidelity": fidelity, "questions": questions_of(file, path)}
        return Battle(**vars(common) | own)

    models = [table for table in file.models if table.role != "councilonly"]
    inputs = [under(path.parent, file.questions)] if isinstance(file.questions, str) else []
    return ResolvedConfig(file.only(models), path, build, judged=True, inputs=inputs)


def speed_lineup(references: Sequence[str], **options: int | str | None) -> ResolvedConfig:
    """Of one file's contestants, or of the models named. Options from the command line win over the file's."""
    path = Path(references[0]) if len(references) == 1 and references[0].casefold().endswith(".toml") else None
    named = {"models": [{"model": reference} for reference in dict.fromkeys(references)]}
    file = read_table(RunFile, path) if path else validate(RunFile, named, "The command line")
    stated = file.speed.model_dump(exclude_unset=True) | {k: value for k, value in options.items() if value is not None}
    speed = SpeedTable.model_validate(stated | {"runs": stated.get("runs") or _SPEED_RUNS})
    timed = [table for table in file.models if table.role != "judgeonly"] or file.models
    models = [table.model_copy(update={"role": "answeronly"}) for table in timed]
    fidelity = FidelityTable(use_context=file.fidelity.use_context)  # the context at which models are timed
    return ResolvedConfig(file.only(models, speed=speed, fidelity=fidelity), path, lambda common: common)


def fidelity_lineup(references: Sequence[str], reference: str, text: Path | None) -> ResolvedConfig:
    models = [{"model": each, "role": "answeronly"} for each in dict.fromkeys(references)]
    named = {"models": models, "fidelity": {"reference": reference}, "speed": {"runs": 0}}
    if text and not (content := read_text(text).strip()):
        raise InputError(f"{text} holds no text. Give a few pages of the kind that you work with.")

    def build(common: Settings) -> FidelityRun:
        check_vocabularies(common)
        return FidelityRun(**vars(common), text=content if text else None)

    return ResolvedConfig(validate(RunFile, named, "The command line"), None, build)
