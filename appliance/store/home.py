"""Where the store keeps its files."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    chosen = os.environ.get("APPLIANCE_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("appliance")


def portable(path: Path) -> str:
    """A path that still holds when the store has moved; `home() / it` leads back."""
    path = path.absolute()
    return str(path.relative_to(home()) if path.is_relative_to(home()) else path)
