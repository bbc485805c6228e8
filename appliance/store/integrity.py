"""Checks the hashes of a run's model files: before it starts, when it resumes, and while a model is loaded."""

from collections.abc import Callable, Sequence

from appliance.core.errors import ApplianceError, OperatorError
from appliance.core.models import Model, WeightsFile
from appliance.core.progress import ByteProgress, silent
from appliance.store.hashing import sha256_of, signatures
from appliance.store.home import home, portable
from appliance.store.locate import Located, pull_command


def checked_files(models: Sequence[Located], progress: ByteProgress) -> list[tuple[WeightsFile, ...]]:
    """Returns each model's files with their hashes. Raises if any differs from the lock."""
    paths = [file.path for model in models for file in model.files]
    found = dict(zip(paths, sha256_of(paths, progress), strict=True))
    for model in models:
        for file in model.files:
            if file.sha256 not in (None, found[file.path]):
                raise ApplianceError(
                    f"{model.reference} is not the file that was pinned: {file.path}\n  pinned SHA256 {file.sha256}\n"
                    f"  found  SHA256 {found[file.path]}\nGet the pinned bytes back: {pull_command(model.reference)}"
                )
    return [
        tuple(WeightsFile(portable(file.path), found[file.path], file.path.stat().st_size) for file in model.files)
        for model in models
    ]


def check_unchanged(models: Sequence[Model], progress: ByteProgress = silent) -> None:
    """Raises if a file is not the one that the run began with."""
    files = [(model.name, home() / file.path, file.sha256) for model in models for file in model.files]
    present = [path for _, path, _ in files if path.is_file()]
    found = dict(zip(present, sha256_of(present, progress), strict=True))
    for name, path, sha256 in files:
        if found.get(path) != sha256:
            instead = f"SHA256 {found[path]}" if path in found else "no file"
            raise OperatorError(
                f"The file of {name} is not the one that this run began with: {path}\n  recorded SHA256 {sha256}\n"
                f"  found    {instead}\nPut it back; `appliance pull` does that for locked files."
            )


def watch(model: Model) -> Callable[[], None]:
    """Checks a model's files now, and returns a check for later: llama.cpp mmaps them, so a write takes effect."""
    before = signatures(paths := [home() / file.path for file in model.files])
    check_unchanged([model])

    def check_untouched() -> None:
        if signatures(paths) != before:
            check_unchanged([model])
            raise OperatorError(f"The file of {model.name} was written to while it was loaded: {paths[0]}")

    return check_untouched
