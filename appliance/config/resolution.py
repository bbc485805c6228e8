"""Turns what the user wrote into a run's settings: who each model is, and what stands behind it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from appliance.config.base_models import BaseModels
from appliance.config.battle_file import FidelityTable, RunFile, SpeedTable
from appliance.config.model_table import ModelTable
from appliance.config.models import resolve_model
from appliance.core.errors import InputError
from appliance.core.models import Model, Weights
from appliance.core.progress import ByteProgress
from appliance.core.settings import FidelitySettings, Settings, SpeedSettings
from appliance.store.integrity import checked_files
from appliance.store.locate import Located, locate
from appliance.store.lock import LOCK_PATH, read_lock, register_lock

F = TypeVar("F", bound=RunFile)


@dataclass(frozen=True)
class Config:
    """What a kind of run makes of the user's file or command line. No model has been looked at yet."""

    file: RunFile  # with only the models that take part
    path: Path | None  # None: the models were named on the command line
    build: Callable[[Settings], Settings]  # adds the kind's own settings to the common ones
    judged: bool = False  # every model then needs a known family
    compares_files: bool = False  # the user is then told which files count as one model
    inputs: Sequence[Path] = ()  # the user's files and folders that prompts are made from
    left_out: tuple[str, ...] = ()


def untimed(file: F, models: list[ModelTable]) -> F:
    """For the kinds of run that measure neither speed nor fidelity."""
    return file.only(models, speed=SpeedTable(runs=0, location=file.speed.location), fidelity=FidelityTable())


class ResolvedConfig:
    """Reads headers but hashes nothing until `verified`, so that a wrong run is refused at once."""

    def __init__(self, config: Config, lock_path: Path = LOCK_PATH) -> None:
        self.config, self.label = config, str(config.path or "The run")
        self.located: dict[str, Located] = {}
        self._lock_path, self._lock, file = lock_path, read_lock(lock_path), config.file
        models = [self._model(table, f"`models` ({table.label})") for table in file.models]
        reference = self._named_reference(models) if file.fidelity.reference else None
        bases = BaseModels(models, file.models, self.located, self._lock)
        common = Settings(
            models=tuple(sorted(bases.models(), key=lambda model: model.name)),
            seed=file.seed,
            speed=SpeedSettings(**file.speed.model_dump()),
            fidelity=FidelitySettings(reference, file.fidelity.max_kld, file.fidelity.use_context),
            max_cost_usd=file.max_cost_usd,
            notes=tuple(bases.notes() if config.compares_files else ()),
            left_out=config.left_out,
        )
        self.settings = config.build(common)

    def _model(self, table: ModelTable, where: str) -> Model:
        path = self.config.path
        try:
            if not table.provider:
                self.located[table.label] = locate(table.model, self._lock, path.parent if path else Path())
            return resolve_model(self.config.file, table, self.located.get(table.label), judged=self.config.judged)
        except InputError as error:
            raise InputError(f"{path}: {where}: {error}" if path else error) from error

    def _named_reference(self, models: list[Model]) -> str:
        """Adds it to the models, unless it is one of the file's contestants."""
        file = self.config.file
        table = ModelTable(model=str(file.fidelity.reference))
        tables = [each for each in file.models if self.config.path and not each.provider]
        # A file may compete twice. Unless one of the two is named, the one with default settings is meant.
        named = [each for each in tables if each.label.casefold() == table.model.casefold()]
        named += [
            each for each in tables if each.model.casefold() == table.model.casefold() and not each.runtime.variant
        ]
        if named:
            return named[0].label
        if table.label in (model.name for model in models):
            table = ModelTable(model=table.model, name=f"{table.label[:180]} (reference)")
        models.append(replace(self._model(table, "`fidelity.reference`"), role="reference"))
        return table.label

    @property
    def missing(self) -> list[str]:
        """Lock names that have to be pulled."""
        return list(dict.fromkeys(found.reference for found in self.located.values() if found.needs_pull))

    def verified(self, progress: ByteProgress) -> Settings:
        """Checks every file against the lock. The settings then carry its hash."""
        files = dict(zip(self.located, checked_files(list(self.located.values()), progress), strict=True))
        register_lock(self._lock_path)

        def with_files(model: Model) -> Model:
            if not isinstance(model.source, Weights):
                return model
            return replace(model, source=replace(model.source, files=files[model.name]))

        return replace(self.settings, models=tuple(map(with_files, self.settings.models)))
