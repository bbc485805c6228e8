"""Turns a file or a command line into a run's settings: who each model is, and what stands behind it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from appliance.config.base_models import BaseModels
from appliance.config.battle_file import RunFile
from appliance.config.model_table import ModelTable
from appliance.config.models import resolve_model
from appliance.core.errors import InputError
from appliance.core.models import Model, Weights
from appliance.core.progress import ByteProgress
from appliance.core.settings import Battle, FidelitySettings, Settings, SpeedSettings
from appliance.store.integrity import checked_files
from appliance.store.locate import Located, locate
from appliance.store.lock import read_lock, register_lock


class ResolvedConfig:
    """Reads headers but hashes nothing until `verified`, so that a wrong run is refused at once."""

    def __init__(
        self,
        file: RunFile,
        path: Path | None,
        build: Callable[[Settings], Settings],
        *,
        judged: bool = False,
        inputs: Sequence[Path] = (),
    ) -> None:
        """`build` adds what one kind of run needs. Without a path, the models were named on the command line.

        `inputs` are the user's files and folders that prompts are made from.
        """
        self.path, self.inputs = path, inputs
        self.label = str(path or "The run")
        self.stem = path.stem if path else "models"
        self.located: dict[str, Located] = {}
        self._file, self._build, self._judged = file, build, judged
        lock, models = read_lock(), []
        for table in file.models:
            try:
                if not table.provider:
                    self.located[table.label] = locate(table.model, lock, path.parent if path else Path())
                models.append(resolve_model(file, table, self.located.get(table.label), judged=judged))
            except InputError as error:
                raise InputError(f"{path}: `models` ({table.label}): {error}" if path else error) from error
        reference = self._named_reference(file, path, models) if file.fidelity.reference else None
        bases = BaseModels(models, file.models, self.located, lock)
        common = Settings(
            models=tuple(sorted(bases.models(), key=lambda model: model.name)),
            seed=file.seed,
            speed=SpeedSettings(**file.speed.model_dump()),
            fidelity=FidelitySettings(reference, file.fidelity.max_kld, file.fidelity.use_context),
            max_cost_usd=file.max_cost_usd,
        )
        settings = build(common)
        self.settings = replace(settings, notes=tuple(bases.notes() if isinstance(settings, Battle) else ()))

    def _named_reference(self, file: RunFile, path: Path | None, models: list[Model]) -> str:
        """Adds it to the models, unless it is a contestant of this battle."""
        table = ModelTable(model=str(file.fidelity.reference))
        for each in file.models if path else []:
            if not each.provider and table.model.casefold() in (each.label.casefold(), each.model.casefold()):
                return each.label
        if table.label in (model.name for model in models):
            table = ModelTable(model=table.model, name=f"{table.label[:180]} (reference)")
        try:
            self.located[table.label] = locate(table.model, read_lock(), path.parent if path else Path())
            reference = replace(resolve_model(file, table, self.located[table.label], judged=False), role="reference")
        except InputError as error:
            raise InputError(f"{path}: `fidelity.reference`: {error}" if path else error) from error
        models.append(reference)
        return reference.name

    def after_pulling(self) -> "ResolvedConfig":
        """Headers say more than names did."""
        return ResolvedConfig(self._file, self.path, self._build, judged=self._judged, inputs=self.inputs)

    @property
    def missing(self) -> list[str]:
        """Lock names that have to be pulled."""
        return list(dict.fromkeys(found.reference for found in self.located.values() if found.needs_pull))

    def verified(self, progress: ByteProgress) -> Settings:
        """Every file is checked against the lock, and the settings carry its hash."""
        files = dict(zip(self.located, checked_files(list(self.located.values()), progress), strict=True))
        register_lock()

        def with_files(model: Model) -> Model:
            if not isinstance(model.source, Weights):
                return model
            return replace(model, source=replace(model.source, files=files[model.name]))

        return replace(self.settings, models=tuple(map(with_files, self.settings.models)))
