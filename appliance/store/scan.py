"""Finds model files that other programs keep: the Hub's cache, LM Studio and Ollama."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from appliance.gguf.header import headers_if_readable
from appliance.gguf.identity import companion_kind
from appliance.gguf.quants import models_by_quant, shard_names
from appliance.store.lock import COMMIT_PATTERN, REPOSITORY_PATTERN

_OLLAMA_MODEL_LAYER = "application/vnd.ollama.image.model"
_OLLAMA_UNIT = Path("/etc/systemd/system/ollama.service")


@dataclass(frozen=True)
class Found:
    name: str  # the proposed lock name
    files: dict[str, Path]  # by the file name to put in the lock
    expected: dict[str, str]  # the SHA256 of each file, where the other program states one
    repository: str | None = None
    commit: str | None = None


def scan() -> Iterator[Found]:
    """The newest snapshot of a repository comes first."""
    snapshots = sorted(_hub_cache().glob("models--*/snapshots/*"), key=lambda path: -path.stat().st_mtime)
    for snapshot in snapshots:
        repository = snapshot.parents[1].name.removeprefix("models--").replace("--", "/", 1)
        commit = snapshot.name if re.fullmatch(COMMIT_PATTERN, snapshot.name) else None
        yield from _models_in(snapshot, repository, commit)
    for root in _lm_studio_folders():
        for folder in sorted(root.glob("*/*/")):
            yield from _models_in(folder, str(folder.relative_to(root)), None)
    for root in _ollama_folders():
        yield from _ollama_models(root)


def files_elsewhere() -> Iterator[Path]:
    """Yields the files outside the store that could make a download unnecessary."""
    yield from _hub_cache().glob("models--*/blobs/*")
    yield from (path for found in scan() for path in found.files.values())
    yield from Path().glob("*.gguf")


def _models_in(folder: Path, repository: str, commit: str | None) -> Iterator[Found]:
    names = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
    for quant, firsts in models_by_quant(names).items():
        # The model keeps the short name REPOSITORY:QUANT even if a draft head has the same label.
        models = firsts if len(firsts) == 1 else [first for first in firsts if not _is_companion(folder, first)]
        for first in firsts:
            files = {name: folder / name for name in shard_names(first)}
            blobs = {name: path.readlink().name for name, path in files.items() if path.is_symlink()}
            yield Found(
                name=f"{repository}:{quant if models == [first] else Path(first).stem}".casefold(),
                files=files,
                repository=repository if re.fullmatch(REPOSITORY_PATTERN, repository) else None,
                commit=commit,
                expected={name: blob for name, blob in blobs.items() if commit and re.fullmatch("[0-9a-f]{64}", blob)},
            )


def _is_companion(folder: Path, first: str) -> bool:
    return bool(companion_kind(headers_if_readable(folder / name for name in shard_names(first))))


def _ollama_models(root: Path) -> Iterator[Found]:
    for manifest in sorted(root.glob("manifests/*/*/*/*")):
        with suppress(OSError, ValueError, KeyError, TypeError):  # not every file there is a manifest
            for layer in json.loads(manifest.read_bytes())["layers"]:
                if layer["mediaType"] == _OLLAMA_MODEL_LAYER and re.fullmatch("sha256:[0-9a-f]{64}", layer["digest"]):
                    owner, model, tag = manifest.parts[-3:]
                    name = f"{model}-{tag}.gguf"
                    yield Found(
                        name=f"ollama/{'' if owner == 'library' else owner + '/'}{model}:{tag}".casefold(),
                        files={name: root / "blobs" / layer["digest"].replace(":", "-")},
                        expected={name: layer["digest"].removeprefix("sha256:")},
                    )


def _hub_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def _lm_studio_folders() -> list[Path]:
    homes = [Path.home() / ".lmstudio", Path.home() / ".cache/lm-studio"]
    with suppress(OSError):
        homes.insert(0, Path((Path.home() / ".lmstudio-home-pointer").read_text().strip()))
    moved = []
    for home in homes:
        with suppress(OSError, ValueError, KeyError, TypeError, RuntimeError):
            moved.append(home / Path(json.loads((home / "settings.json").read_bytes())["downloadsFolder"]).expanduser())
    # Models that were downloaded before the move stay where they were.
    return _readable([*moved, *(home / "models" for home in homes)])


def _ollama_folders() -> list[Path]:
    chosen = [os.environ.get("OLLAMA_MODELS", "")]
    # As a systemd service, Ollama gets the variable from its unit file.
    for unit in [_OLLAMA_UNIT, *sorted(Path(f"{_OLLAMA_UNIT}.d").glob("*.conf"))]:
        with suppress(OSError, ValueError):
            for line in re.findall(r"(?m)^\s*Environment\s*=(.*)", unit.read_text()):
                pairs = (pair.partition("=") for pair in shlex.split(line))
                chosen += [value for name, _, value in pairs if name == "OLLAMA_MODELS"]
    usual = [Path.home() / ".ollama/models", Path("/usr/share/ollama/.ollama/models"), Path("/var/lib/ollama")]
    return _readable([Path(folder) for folder in chosen if folder] or usual)


def _readable(folders: list[Path]) -> list[Path]:
    """Drops duplicates too, such as a link to another of the folders."""
    return list(dict.fromkeys(folder.resolve() for folder in folders if os.access(folder, os.R_OK)))
