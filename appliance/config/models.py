"""Resolves one [[models]] table: who the model is, and which file or endpoint stands behind it."""

from dataclasses import replace

from appliance.backends.api.providers import PROVIDERS
from appliance.config.battle_file import RunFile
from appliance.config.model_table import ModelTable
from appliance.core.errors import InputError
from appliance.core.families import families_in, stated_family
from appliance.core.models import Endpoint, Model, Price, Weights
from appliance.gguf.contents import bits_per_weight
from appliance.gguf.header import read_model_headers
from appliance.gguf.identity import base_of, companion_kind, families_of, vocabulary_of
from appliance.gguf.labels import false_label
from appliance.store.locate import Located

_Resolved = tuple[tuple[str, ...], str, Weights | Endpoint]  # families, base and source


def resolve_model(file: RunFile, table: ModelTable, found: Located | None, *, judged: bool) -> Model:
    stated = tuple(sorted({stated_family(family) for family in table.family}))
    families, base, source = _weights(table, stated, found) if found else _endpoint(file, table, stated)
    if table.provider and judged and not families:
        raise InputError(f'the family of {table.model} cannot be told from its name. State it: family = "...".')
    return Model(table.label, families, base, source, table.role, file.generation_of(table), table.judging)


def _endpoint(file: RunFile, table: ModelTable, stated: tuple[str, ...]) -> _Resolved:
    assert table.provider
    # OpenRouter's ids begin with the maker, so the name is also read without it.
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


def _weights(table: ModelTable, stated: tuple[str, ...], found: Located) -> _Resolved:
    weights = Weights(found.reference, (), found.pinned, found.quant, table.runtime)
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
    runtime, vocabulary = replace(weights.runtime, context=context), vocabulary_of(found.paths[0], header)
    weights = replace(weights, runtime=runtime, vocabulary=vocabulary, bits_per_weight=bits)
    return families, base_of(header, families), weights
