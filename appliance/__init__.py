"""Pin, run and rank GGUF files on your own workstation."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from appliance.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Imports the interface on first use, so that the command line starts at once."""
        is_public = name[0].isupper() or name in ("run", "plan", "load")
        if is_public and name in (api := import_module("appliance.api")).__all__:
            return getattr(api, name)
        raise AttributeError(f"module 'appliance' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return ["__version__", *import_module("appliance.api").__all__]
