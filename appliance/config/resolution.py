"""Turns a file or a command line into a run's settings: who each model is, and what stands behind it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from appliance.backends.api.providers import PROVIDERS
from appliance.config.base_models import BaseModels
from appliance.config.battle_file import ModelTable, RunFile
from appliance.core.errors import InputError
from appliance.core.families import families_in, stated_family
from appliance.core.models import Endpoint, Model, Price, Weights
from appliance.core.progress import ByteProgress
from appliance.core.settings import Battle, FidelitySettings, Settings, SpeedSettings
from appliance.gguf.companions import companion_kind
from appliance.gguf.contents import bits_per_weight
from appliance.gguf.header import read_model_headers
from appliance.gguf.identity import base_of, families_of, vocabulary_of
from appliance.gguf.labels import false_label
from appliance.store.guard import checked_files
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
                models.append(self._model(file, table))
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
            reference = replace(self._model(file, table), role="reference")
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

    def _model(self, file: RunFile, table: ModelTable) -> Model:
        stated = tuple(sorted({stated_family(family) for family in table.family}))
        families, base, source = (
            _endpoint(file, table, stated) if table.provider else _weights(table, stated, self.located[table.label])
        )
        if table.provider and self._judged and not families:
            raise InputError(f'the family of {table.model} cannot be told from its name. State it: family = "...".')
        return Model(table.label, families, base, source, table.role, file.generation_of(table), table.judging)


Identity = tuple[tuple[str, ...], str, Weights | Endpoint]


def _endpoint(file: RunFile, table: ModelTable, stated: tuple[str, ...]) -> Identity:
    assert table.provider
    # OpenRouter's ids begin with the maker, whose name may say more or nothing.
    families = stated or families_in(table.model, table.model.rpartition("/")[2])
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
    placing = (table.context, table.gpu_layers, table.threads, tuple(table.gpus) if table.gpus else None)
    weights = Weights(
        found.reference, (), found.pinned, found.quant, *placing, n_cpu_moe=table.n_cpu_moe, rpc=tuple(table.rpc)
    )
    families, name = stated or found.families, found.reference.casefold().rpartition(":")[0]
    if found.needs_pull:
        return families or (name,), name, weights
    try:
        header, *_ = headers = read_model_headers(found.paths)
    except InputError:
        if not found.pinned:
            raise
        return families, name, weights  # the check against the lock says what happened to it
    if kind := companion_kind(headers):
        raise InputError(f"{table.model} is {kind}, which cannot answer a prompt. Name the model's own file.")
    if falsehood := false_label(headers, found.quant):
        weights = replace(weights, quant=falsehood.true_label, false_label=falsehood.sentence)
    if not header.text("tokenizer.chat_template"):
        raise InputError(f"{table.model} has no chat template, and none is guessed. Take an instruct model's file.")
    families = families or families_of(header, found.files[0].path.stem)
    context = table.context or header.number(f"{header.architecture}.context_length")
    bits = bits_per_weight([tensor for each in headers for tensor in each.tensors])
    weights = replace(weights, context=context, vocabulary=vocabulary_of(found.paths[0], header), bits_per_weight=bits)
    return families, base_of(header, families), weights
