"""Compares the bytes on disk with what they must be."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from appliance.core.errors import ApplianceError, OperatorError
from appliance.core.models import Model, Weights
from appliance.store.hashing import sha256_of
from appliance.store.home import home
from appliance.store.layout import StoredFile
from appliance.store.locate import pull_command
from appliance.store.progress import Progress, silent


@dataclass(frozen=True)
class Check:
    name: str
    path: Path
    expected: str | None
    sha256: str | None  # None: there is no such file

    @property
    def status(self) -> Literal["ok", "changed", "missing", "unpinned"]:
        if self.sha256 is None:
            return "missing"
        return "unpinned" if self.expected is None else "ok" if self.sha256 == self.expected else "changed"


def check_files(files: Sequence[tuple[str, StoredFile]], progress: Progress, *, reread: bool = False) -> list[Check]:
    present = [file.path for _, file in files if file.present]
    found = dict(zip(present, sha256_of(present, progress, reread=reread), strict=True))
    return [Check(name, file.path, file.sha256, found.get(file.path)) for name, file in files]


def refuse_changed(checks: Sequence[Check]) -> None:
    for check in checks:
        if check.status == "changed":
            raise ApplianceError(
                f"{check.name} is not the file that was pinned: {check.path}\n  pinned SHA256 {check.expected}\n"
                f"  found  SHA256 {check.sha256}\nGet the pinned bytes back with: {pull_command(check.name)}"
            )


def check_unchanged(models: Sequence[Model], progress: Progress = silent) -> None:
    """A run uses only the bytes that it began with."""
    files = [
        (model.name, StoredFile(home() / file.path, file.sha256))
        for model in models
        if isinstance(model.source, Weights)
        for file in model.source.files
    ]
    for check in check_files(files, progress):
        if check.status != "ok":
            found = f"SHA256 {check.sha256}" if check.sha256 else "no file"
            raise OperatorError(
                f"The file of {check.name} is not the one that this run began with: {check.path}\n"
                f"  recorded SHA256 {check.expected}\n  found    {found}\n"
                "Put it back; `appliance pull` does that for locked files."
            )
