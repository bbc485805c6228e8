"""Where a run reads and writes, and what it may do."""

from dataclasses import dataclass
from pathlib import Path

from appliance.core.progress import Progress
from appliance.core.run_folder import RUNS
from appliance.store.lock import LOCK_PATH


@dataclass(frozen=True)
class Workspace:
    lock: Path = LOCK_PATH
    runs_dir: Path = RUNS
    offline: bool = False
    pull: bool = False  # download missing models without asking
    progress: Progress = Progress()
