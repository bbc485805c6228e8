"""Verifying, pulling and reading headers."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np

from appliance.gguf.header import read_header
from benchmarks.commands import APPLIANCE, peak_megabytes, run
from benchmarks.timing import Bench, Row, seconds, within
from tests.support.hub import Hub
from tests.support.tiny_models import write_tiny_model

_FILE_BYTES = 10**9
_REPOSITORY = "bench/model"


def suite(bench: Bench) -> Iterator[Row]:
    files = [_large_model(bench.scratch / f"model{number}-F16.gguf", number) for number in range(4)]
    os.sync()
    sums = bench.scratch / "SHA256SUMS"
    sums.write_text(run("sha256sum", *files))
    environment = {"APPLIANCE_HOME": str(bench.scratch / "store"), "HF_HOME": str(bench.scratch / "hf")}
    verify = (APPLIANCE, "verify", "--sums", sums)
    for name, peer, target in (("sha256sum", ["sha256sum"], 5), ("openssl", ["openssl", "dgst", "-sha256"], 1.5)):
        yield bench.compare(
            f"verify-vs-{name}",
            lambda: seconds(lambda: run(*verify, **environment)),
            lambda peer=peer: seconds(lambda: run(*peer, *files)),
            target,
        )
    yield within("verify-memory", peak_megabytes(*verify, **environment), 200, "MB")
    yield from _pull(bench, files[0], environment)
    yield _header(bench)


def _large_model(path: Path, seed: int) -> Path:
    filling = np.random.default_rng(seed).integers(2**63, size=_FILE_BYTES // 8).view(np.float16)
    return write_tiny_model(path, edit=lambda tensors: tensors.update({"filling.weight": filling}))


def _pull(bench: Bench, file: Path, environment: dict[str, str]) -> Iterator[Row]:
    folder = bench.scratch / "work"
    pull = (APPLIANCE, "pull", _REPOSITORY, "--quant", "f16")

    def start_empty() -> None:
        for path in (folder, *environment.values()):
            shutil.rmtree(path, ignore_errors=True)
        folder.mkdir()
        os.sync()

    def ours() -> float:
        start_empty()
        return seconds(lambda: run(*pull, folder=folder, **served))

    def peer() -> float:
        start_empty()
        download = (Path(APPLIANCE).with_name("hf"), "download", _REPOSITORY, file.name, "--local-dir", folder)
        return seconds(lambda: (run(*download, **served), run("sha256sum", folder / file.name)))

    with Hub() as hub:
        hub.publish(_REPOSITORY, {file.name: file})
        served = {
            **environment,
            "HF_ENDPOINT": hub.url,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        }
        yield bench.compare("pull-vs-hf-download", ours, peer, 1.5)
        start_empty()
        yield within("pull-memory", peak_megabytes(*pull, folder=folder, **served), 200, "MB")


def _header(bench: Bench) -> Row:
    path = bench.scratch / "vocabulary.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list([f"token{number}" for number in range(250_000)])
    writer.add_token_types([1] * 250_000)
    writer.add_token_merges([f"tok en{number}" for number in range(250_000)])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return bench.compare(
        "header-vs-gguf-reader",
        lambda: seconds(lambda: read_header(path)),
        lambda: seconds(lambda: gguf.GGUFReader(path)),
        target=20,
    )
