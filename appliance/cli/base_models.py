"""Decides which of a run's files are quants of one model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations

from appliance.core.battle_file import ModelTable
from appliance.core.models import Model, Weights
from appliance.store.catalogue import source_of
from appliance.store.header import read_model_headers
from appliance.store.locate import Located
from appliance.store.lock import Entry
from appliance.store.sameness import Likeness, WeightSample

_REMEDY = "If they are quants of the same weights, give them the same `base`."
_WHY_APART = {
    Likeness.FINE_TUNED: f"their F32 tensors differ, as after a fine-tune. {_REMEDY}",
    Likeness.CHANGED: (
        "their matrices differ by more than quantizing explains. One holds a merged adapter, or was made from a "
        f"coarser quant. {_REMEDY}"
    ),
}


def with_bases(
    models: Sequence[Model], tables: Sequence[ModelTable], located: Mapping[str, Located], lock: dict[str, Entry]
) -> tuple[list[Model], list[str]]:
    """With what the user should know about the decision."""
    stated = {table.label: table.base for table in tables if table.base}
    stated_families = {table.label for table in tables if table.family}
    # The most precise file of a group comes first, and the others are held against it.
    files = sorted((m for m in models if m.is_local and m.name not in stated), key=lambda m: (-_bits(m), m.name))
    samples = {
        m.name: WeightSample(located[m.name].paths, read_model_headers(located[m.name].paths))
        for m in files
        if _bits(m)
    }
    origins = {model.name: _origin(located[model.name], lock) for model in files}

    @cache
    def likeness(first: Model, second: Model) -> Likeness:
        if first.name in samples and second.name in samples:
            return samples[first.name].likeness(samples[second.name])
        return Likeness.ALIKE if are_published_together(first, second) else Likeness.UNRELATED  # until it is pulled

    def are_published_together(first: Model, second: Model) -> bool:
        return origins[first.name] == origins[second.name]

    groups: list[list[Model]] = []
    for model in files:
        if group := next((each for each in groups if likeness(each[0], model) is Likeness.ALIKE), None):
            group.append(model)
        else:
            groups.append([model])

    notes = [
        f"{first.name} and {second.name} count as different models: {why}"
        for (first, *_), (second, *_) in combinations(groups, 2)
        if (why := _WHY_APART.get(likeness(first, second)))
    ]
    for first, *others in groups:
        if unsure := [each.name for each in others if not are_published_together(first, each)]:
            notes.append(
                f"{', '.join(unsure)} and {first.name} count as one model, since their weights agree as far as "
                "quantizing lets one see. A slight merged adapter would not show: give such a file a `base` of its own."
            )

    changed = {m.name: replace(m, base=stated[m.name].casefold()) for m in models if m.name in stated}
    taken = Counter(group[0].base for group in groups)
    for group in groups:
        base = group[0].base + f"/{group[0].name}" * (taken[group[0].base] > 1)
        # One publisher's metadata may hide a family that another's names.
        families = tuple(sorted({family for model in group for family in model.families}))
        for model in group:
            changed[model.name] = replace(
                model, base=base, families=model.families if model.name in stated_families else families
            )
    return [_as_reference(changed.get(model.name, model), list(changed.values()), stated) for model in models], notes


def _origin(found: Located, lock: dict[str, Entry]) -> object:
    """Its repository, or else the file that it is or was built from."""
    if entry := lock.get(found.reference):
        return entry.repository or entry.hashes
    return source_of(found.reference.rpartition(":")[0]).repository if found.pinned else found.paths[0].resolve()


def _as_reference(model: Model, others: list[Model], stated: Mapping[str, str]) -> Model:
    """One that does not compete has no table for a `base`, so it takes that of the files that it could serve."""
    if model.role != "reference" or any(other.competes and other.base == model.base for other in others):
        return model
    bases = {other.base for other in others if other.name in stated and other.is_local and other.competes}
    return replace(model, base=bases.pop()) if len(bases) == 1 else model


def _bits(model: Model) -> float:
    """0 until its header can be read."""
    assert isinstance(model.source, Weights)
    return model.source.bits_per_weight or 0
