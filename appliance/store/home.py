"""Where the store keeps its files."""

import os
import shutil
from pathlib import Path

import platformdirs

from appliance.core.errors import ApplianceError
from appliance.core.wording import size_text


def home() -> Path:
    chosen = os.environ.get("APPLIANCE_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("appliance")


def portable(path: Path) -> str:
    """Makes a path inside the store relative, so that the store can be moved. `home() / result` restores it."""
    path = path.absolute()
    return str(path.relative_to(home()) if path.is_relative_to(home()) else path)


def check_disk(needed_bytes: int) -> None:
    home().mkdir(parents=True, exist_ok=True)
    if needed_bytes > (free := shutil.disk_usage(home()).free):
        raise ApplianceError(
            f"This needs {size_text(needed_bytes)} in {home()}, and {size_text(free)} are free. "
            "Make room, or set APPLIANCE_HOME to a folder on a larger disk."
        )
