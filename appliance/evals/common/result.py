"""What every result has. Its fields are the keys of result.json, with None for what was not measured."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Generic, TypeVar

from appliance import __version__
from appliance.core.observations import Host, Observations
from appliance.core.settings import Settings
from appliance.evals.common.cost import Cost, cost_of
from appliance.evals.common.models import ModelRow, model_row, model_warnings
from appliance.evals.common.telemetry import Telemetry, telemetry_of
from appliance.evals.fidelity.result import FidelityRow, fidelity_rows, fidelity_warnings
from appliance.evals.speed.result import SpeedRow, speed_rows
from appliance.render.data import PRIVATE, as_json

RESULT_FORMAT = 1
S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class RunMetadata(Generic[S]):
    kind: str
    settings: S
    revision: int
    today: date  # on which the run began


@dataclass(frozen=True)
class Run(RunMetadata[S]):
    """A run as far as it got, from which a result is derived."""

    observed: Observations
    folder: Path


@dataclass(frozen=True)
class Hardware(Host):
    engines: Sequence[str] = ()
    location: str | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    format: int
    kind: str
    method: str
    method_revision: int
    appliance: str
    seed: int
    date: str
    false_labels: list[str]
    warnings: list[str]
    models: list[ModelRow]
    speed: list[SpeedRow]
    speed_at_depth: list[SpeedRow]
    fidelity: list[FidelityRow]
    hardware: Hardware
    telemetry: Telemetry
    cost_usd: float | None
    cost: Cost
    model_loads: dict[str, int]
    calls: int
    folder: Path = field(metadata=PRIVATE)

    def to_json(self) -> str:
        """The text of result.json."""
        return as_json(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} in {self.folder}>"  # all of its fields would fill a notebook


def common_result(run: Run[S], warnings: Iterable[str] = ()) -> Result:
    """The kind's own `warnings` come before the common ones, but after a false label, which matters most."""
    settings, observed = run.settings, run.observed
    cost, models = cost_of(observed.all_calls, settings.models), [model_row(m, observed) for m in settings.models]
    (speed, deep), fidelity = speed_rows(observed, settings), fidelity_rows(observed, settings)
    lines = [
        *(*settings.false_labels, *warnings, *settings.notes),
        *(line for each in zip(settings.models, models, strict=True) for line in model_warnings(*each, observed)),
        *(f"Timings of {row.model} are marked: {'; '.join(row.marks)}." for row in speed + deep if row.marks),
        *_about_cards(models, speed),
        *fidelity_warnings(settings, fidelity),
    ]
    if observed.salvaged:
        lines.append("The record was damaged once. Cost, loads and telemetry lack whatever was lost then.")
    engines = list(dict.fromkeys(load.facts.engine for load in observed.loads if load.facts.engine))
    return Result(
        format=RESULT_FORMAT,
        kind=run.kind,
        method=settings.method_version,
        method_revision=run.revision,
        appliance=__version__,
        seed=settings.seed,
        date=run.today.isoformat(),
        false_labels=settings.false_labels,
        warnings=list(dict.fromkeys(lines)),
        models=models,
        speed=speed,
        speed_at_depth=deep,
        fidelity=fidelity,
        hardware=Hardware(**vars([Host(), *observed.attempts][-1]), engines=engines, location=settings.speed.location),
        telemetry=telemetry_of(observed, settings.models),
        cost_usd=cost.usd,
        cost=cost,
        model_loads=dict(sorted(Counter(load.model for load in observed.loads).items())),
        calls=len(observed.calls),
        folder=run.folder,
    )


def _about_cards(models: list[ModelRow], speed: list[SpeedRow]) -> Iterator[str]:
    timed = {row.model for row in speed if row.n}
    kinds = {model.name: " + ".join(sorted(set(model.gpus))) for model in models if model.name in timed and model.gpus}
    if len(set(kinds.values())) > 1:
        where = "; ".join(f"{name} on {cards}" for name, cards in kinds.items())
        yield f"Models were timed on cards of different kinds, so their speeds say little about the files: {where}."
