"""Turns a battle file into a battle: who each model is, and which bytes or endpoint stand behind it."""

from dataclasses import replace
from pathlib import Path

from appliance.core.battle_file import BattleFile, ModelTable, questions_of, read_battle_file
from appliance.core.errors import InputError
from appliance.core.families import families_in, stated_family
from appliance.core.models import Endpoint, Model, Price, Weights
from appliance.core.settings import Battle, SpeedSettings
from appliance.store.guard import checked_files
from appliance.store.header import read_model_headers
from appliance.store.identity import base_of, families_of
from appliance.store.locate import Located, locate
from appliance.store.lock import read_lock, register_lock
from appliance.store.progress import Progress


class Lineup:
    """Reads headers but hashes nothing until `verified`, so that a wrong battle is refused at once."""

    def __init__(self, path: Path) -> None:
        file, lock = read_battle_file(path), read_lock()
        self._located: dict[str, Located] = {}
        models = []
        for number, table in enumerate(file.models, 1):
            try:
                if not table.provider:
                    self._located[table.label] = locate(table.model, lock, path.parent)
                models.append(self._model(file, table))
            except InputError as error:
                raise InputError(f"{path}: `models.model` (entry {number}): {error}") from error
        self.battle = Battle(
            topic=file.topic,
            models=tuple(sorted(models, key=lambda model: model.name)),
            language=file.language,
            method=file.method,
            questions=questions_of(file, path),
            seed=file.seed,
            extra_rounds=file.extra_rounds,
            same_family_jury=file.same_family_jury,
            speed=SpeedSettings(**file.speed.model_dump()),
        )

    @property
    def missing(self) -> list[str]:
        """Lock names that have to be pulled."""
        return list(dict.fromkeys(found.reference for found in self._located.values() if found.needs_pull))

    def verified(self, progress: Progress) -> Battle:
        """Every file is checked against the lock, and the battle carries its hash."""
        files = dict(zip(self._located, checked_files(list(self._located.values()), progress), strict=True))
        register_lock()

        def with_files(model: Model) -> Model:
            if not isinstance(model.source, Weights):
                return model
            return replace(model, source=replace(model.source, files=files[model.name]))

        return replace(self.battle, models=tuple(map(with_files, self.battle.models)))

    def _model(self, file: BattleFile, table: ModelTable) -> Model:
        stated = tuple(sorted({stated_family(family) for family in table.family}))
        families, base, source = (
            _endpoint(table, stated) if table.provider else _weights(table, stated, self._located[table.label])
        )
        return Model(table.label, families, base, source, table.role, file.generation_of(table), table.judging)


Identity = tuple[tuple[str, ...], str, Weights | Endpoint]


def _endpoint(table: ModelTable, stated: tuple[str, ...]) -> Identity:
    if not (families := stated or families_in(table.model)):
        raise InputError(f'the family of {table.model} cannot be told from its name. State it: family = "...".')
    endpoint = Endpoint(
        provider=str(table.provider),
        base_url=str(table.base_url),
        model=table.model,
        api_key_env=table.api_key_env,
        price=Price(**table.price.model_dump()) if table.price else None,
        concurrency=table.concurrency or Endpoint.concurrency,
    )
    return families, f"{'+'.join(families)}/{table.model.casefold()}", endpoint


def _weights(table: ModelTable, stated: tuple[str, ...], found: Located) -> Identity:
    weights = Weights(found.reference, (), found.pinned, found.quant, table.context, table.gpu_layers, table.threads)
    families, name = stated or found.families, found.reference.casefold().rpartition(":")[0]
    if found.needs_pull:
        return families or (name,), name, weights
    try:
        header, *_ = read_model_headers(found.paths)
    except InputError:
        if not found.pinned:
            raise
        return families, name, weights  # the check against the lock says what happened to it
    if not header.text("tokenizer.chat_template"):
        raise InputError(f"{table.model} has no chat template, and none is guessed. Take an instruct model's file.")
    families = families or families_of(header, found.files[0].path.stem)
    context = table.context or header.number(f"{header.architecture}.context_length")
    return families, base_of(header, families), replace(weights, context=context)
