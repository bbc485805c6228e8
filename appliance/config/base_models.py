"""Decides which of a run's files are quants of one model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations

from appliance.config.model_table import ModelTable
from appliance.core.models import Model
from appliance.gguf.checkpoints import Relation, WeightSample
from appliance.store.catalogue import source_of
from appliance.store.locate import Located
from appliance.store.lock import Entry

_REMEDY = "If they are quants of the same weights, list both under [[models]] with the same `base`."
_WHY_APART = {
    Relation.FINE_TUNED: f"their F32 tensors differ, as after a fine-tune. {_REMEDY}",
    Relation.CHANGED: (
        "their matrices differ by more than quantizing explains. One holds a merged adapter, or was made from a "
        f"coarser quant. {_REMEDY}"
    ),
    Relation.SAME: f"their weights agree, but only one of them has a `base`. {_REMEDY}",
}


class BaseModels:
    def __init__(
        self,
        models: Sequence[Model],
        tables: Sequence[ModelTable],
        located: Mapping[str, Located],
        lock: dict[str, Entry],
    ) -> None:
        self._models = models
        self._stated = {table.label: table.base.casefold() for table in tables if table.base}
        self._stated_families = {table.label for table in tables if table.family}
        # The most precise file of a group comes first, and the others are compared with it. A reference that does not
        # compete comes last: it cannot state a `base`, so it may join a group that does.
        files = sorted(
            (m for m in models if m.is_local), key=lambda m: (m.role == "reference", -m.bits_per_weight, m.name)
        )
        self._samples = {m.name: WeightSample(located[m.name].paths) for m in files if m.bits_per_weight}
        self._origins = {model.name: _origin(located[model.name], lock) for model in files}
        self._relation = cache(self._compare)
        self._groups = self._grouped(files)

    def _grouped(self, files: list[Model]) -> list[list[Model]]:
        stated, found = defaultdict(list), list[list[Model]]()
        for model in files:
            if model.name in self._stated:
                stated[self._stated[model.name]].append(model)
                continue
            for group in [*stated.values(), *found] if model.role == "reference" else found:
                if self._relation(group[0].name, model.name) is Relation.SAME:
                    group.append(model)
                    break
            else:
                found.append([model])
        return [*stated.values(), *found]

    def _compare(self, first: str, second: str) -> Relation:
        if first in self._samples and second in self._samples:
            return self._samples[first].relation_to(self._samples[second])
        # Until both are pulled, only their origins can be compared.
        return Relation.SAME if self._origins[first] == self._origins[second] else Relation.UNRELATED

    def models(self) -> list[Model]:
        changed = {m.name: replace(m, base=self._stated[m.name]) for m in self._models if m.name in self._stated}
        shapes = Counter(first.base for first, *_ in self._groups)
        for group in self._groups:
            first = group[0]
            unique = f"{first.base}/{first.name}" if shapes[first.base] > 1 else first.base
            base = self._stated.get(first.name, unique)
            # One publisher's metadata may omit a family that another's states.
            families = tuple(sorted({family for model in group for family in model.families}))
            for model in group:
                own = model.families if model.name in self._stated_families else families
                changed[model.name] = replace(model, base=base, families=own)
        return [changed.get(model.name, model) for model in self._models]

    def notes(self) -> Iterator[str]:
        """Describes the groupings that were inferred from the weights, and so could be wrong."""
        for (first, *_), (second, *_) in combinations(self._groups, 2):
            if second.name not in self._stated and (why := _WHY_APART.get(self._relation(first.name, second.name))):
                yield f"{first.name} and {second.name} count as different models: {why}"
        for first, *others in self._groups:
            guessed = (model.name for model in others if model.name not in self._stated)
            if unsure := [name for name in guessed if self._origins[name] != self._origins[first.name]]:
                yield (
                    f"{', '.join(unsure)} and {first.name} count as one model, since their weights agree as far as "
                    "quantizing lets one see. A slight merged adapter would not show: give such a file its own `base`."
                )


def _origin(found: Located, lock: dict[str, Entry]) -> object:
    """Returns the model's repository, or else something that identifies its source file."""
    if entry := lock.get(found.reference):
        return entry.repository or entry.hashes
    return source_of(found.reference.rpartition(":")[0]).repository if found.pinned else found.paths[0].resolve()
