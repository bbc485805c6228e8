"""A battle as it is run and recorded: every model resolved, every default filled in."""

from dataclasses import dataclass, field
from typing import Literal

from appliance.core.models import Model

Method = Literal["1.0", "2.0"]


@dataclass(frozen=True)
class SpeedSettings:
    runs: int = 3
    max_tokens: int = 500


@dataclass(frozen=True)
class Battle:
    topic: str
    models: tuple[Model, ...]  # sorted by name, so that the order of the file affects nothing
    language: str | None = None
    method: Method = "2.0"
    questions: int | tuple[str, ...] = 16
    seed: int = 1
    extra_rounds: int = 2
    min_attacks: int | None = None  # by each contestant; None: as the method says
    same_family_jury: bool = False
    speed: SpeedSettings = SpeedSettings()
    max_cost_usd: float | None = field(default=None, compare=False)  # a run goes on when it is raised

    @property
    def contestants(self) -> list[Model]:
        return [model for model in self.models if model.competes]
