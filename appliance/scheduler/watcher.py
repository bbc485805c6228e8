"""Hears how a run is going."""

from typing import Any

from appliance.core.calls import Call
from appliance.core.models import Model


class Watcher:
    def answered(self, call: Call, *, recalled: bool) -> None: ...

    def loading(self, model: Model) -> None: ...

    def loaded(self, model: Model, facts: dict[str, Any]) -> None: ...

    def hear(self, event: object) -> None:
        """What a method tells."""

    def spent(self, usd: float | None) -> None:
        """The whole run's cost so far; None while a price is unknown."""
