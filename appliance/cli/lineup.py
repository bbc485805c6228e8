"""Turns a battle file into a battle: who each model is, and which bytes or endpoint stand behind it."""

from dataclasses import replace
from pathlib import Path

from appliance.backends.api.providers import PROVIDERS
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
                raise InputError(f"{path}: `models` (entry {number}): {error}") from error
        self.battle = Battle(
            topic=file.topic,
            models=tuple(sorted(models, key=lambda model: model.name)),
            language=file.language,
            method=file.method,
            questions=questions_of(file, path),
            seed=file.seed,
            extra_rounds=file.extra_rounds,
            same_family_jury=file.same_family_jury,
            min_attacks=file.min_attacks,
            max_cost_usd=file.max_cost_usd,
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
            _endpoint(file, table, stated) if table.provider else _weights(table, stated, self._located[table.label])
        )
        return Model(table.label, families, base, source, table.role, file.generation_of(table), table.judging)


Identity = tuple[tuple[str, ...], str, Weights | Endpoint]


def _endpoint(file: BattleFile, table: ModelTable, stated: tuple[str, ...]) -> Identity:
    assert table.provider
    # OpenRouter's ids begin with the maker, whose name may say more or nothing.
    if not (families := stated or families_in(table.model, table.model.rpartition("/")[2])):
        raise InputError(f'the family of {table.model} cannot be told from its name. State it: family = "...".')
    if file.max_cost_usd is not None and not table.price:
        raise InputError(
            f"max_cost_usd is set, but the price of {table.label} is unknown. "
            "Add price = { input = ..., output = ... } in USD per million tokens; 0 for a server of your own."
        )
    provider, base_url = PROVIDERS[table.provider], _base_url(table)
    limits = [other.concurrency for other in file.models if other.concurrency and _base_url(other) == base_url]
    endpoint = Endpoint(
        provider=table.provider,
        base_url=base_url,
        model=table.model,
        context=table.context,
        # A provider's own key goes to that provider only.
        api_key_env=table.api_key_env or (provider.key_env if base_url == provider.base_url else None),
        price=Price(**table.price.model_dump()) if table.price else None,
        concurrency=min(limits, default=provider.concurrency),
        timeout_s=table.timeout_s or Endpoint.timeout_s,
    )
    return families, f"{'+'.join(families)}/{table.model.casefold()}", endpoint


def _base_url(table: ModelTable) -> str:
    url = table.base_url or (PROVIDERS[table.provider].base_url if table.provider else "")
    return f"{url}/v1" if table.provider == "ollama" and not url.endswith("/v1") else url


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
