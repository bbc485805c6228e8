"""Fidelity beside llama-perplexity on the same tokens, and the report of a large battle."""

import random
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from appliance.core.calls import Reply
from appliance.core.progress import silent
from appliance.core.settings import SpeedSettings
from appliance.store.pull import DownloadSpec, Puller
from benchmarks.commands import APPLIANCE, ENGINE_TOOLS, peak_megabytes, run
from benchmarks.timing import Bench, Row, seconds, within
from tests.support.scripted import Scripted, battle_of, field, play

_CHUNKS = 8
_PROSE = Path(sys.base_prefix) / f"lib/python3.{sys.version_info.minor}/LICENSE.txt"


def suite(bench: Bench) -> Iterator[Row]:
    specs = [DownloadSpec(f"smollm2-135m:{label}") for label in ("f16", "q4_k_m")]
    reference, quant = (model.paths[0] for model in Puller(specs, silent).pull().models)
    if (ENGINE_TOOLS / "llama-perplexity").exists():
        yield from _beside_llama_perplexity(bench, reference, quant)
    peaks = []
    for repeats in (1, 10):
        (text := bench.scratch / "text.txt").write_text(
            "".join(f"{n} {_PROSE.read_text()[:4000]}" for n in range(repeats))
        )
        command = (APPLIANCE, "fidelity", "--reference", reference, quant, "--text", text)
        peaks.append(peak_megabytes(*command, folder=bench.scratch, APPLIANCE_HOME=str(bench.scratch)))
    yield within("fidelity-memory-for-10x-the-text", peaks[1], 1.1 * peaks[0], "MB")
    yield _large_report(bench)


def _beside_llama_perplexity(bench: Bench, reference: Path, quant: Path) -> Iterator[Row]:
    """Each side stores the reference in one process and compares in another."""
    (text := bench.scratch / "prose.txt").write_text(_PROSE.read_text() * 3)
    base, folder, found = bench.scratch / "base.kld", bench.scratch / "ours", {}

    def ours() -> None:
        for model in (reference, quant):
            found["ours"] = run(
                sys.executable, "-m", "benchmarks.same_tokens", model, text, folder, str(_CHUNKS), str(model == quant)
            )

    def peer() -> None:
        common = ("-f", text, "-c", "512", "--chunks", str(_CHUNKS), "--kl-divergence-base", base)
        run(ENGINE_TOOLS / "llama-perplexity", "-m", reference, *common)
        found["peer"] = run(ENGINE_TOOLS / "llama-perplexity", "-m", quant, *common, "--kl-divergence")

    yield bench.compare("fidelity-vs-llama-perplexity", lambda: seconds(ours), lambda: seconds(peer), 1)
    sizes = sum(path.stat().st_size for path in folder.iterdir()) / 1e6, base.stat().st_size / 1e6
    yield Row("stored-reference", *sizes, sizes[1] / sizes[0], 25, "MB")
    theirs = float(re.search(r"Mean +KLD: +([\d.]+)", found["peer"])[1])
    yield within("kld-vs-llama-perplexity", 100 * abs(float(found["ours"]) / theirs - 1), 3, "% off")


def _large_report(bench: Bench) -> Row:
    def long_text(call):
        words = random.Random(call.seed).choices(_PROSE_WORDS, k=400)
        return None if call.prompt.form else Reply(" ".join(words))

    battle, backend = replace(battle_of(field(12), questions=160), speed=SpeedSettings(0)), Scripted(long_text)
    folder = play(battle, backend, bench.scratch / "large").folder
    return within("report-12-models-160-questions", seconds(lambda: run(APPLIANCE, "report", folder)), 5, "s")


_PROSE_WORDS = _PROSE.read_text().split()
