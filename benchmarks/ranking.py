"""`appliance rank` on a million duels, and its fit beside two libraries."""

from collections.abc import Iterator
from statistics import median

import choix
import evalica
import numpy as np

from appliance.stats.duels import Duels
from appliance.stats.ranking import standing_of
from benchmarks.commands import APPLIANCE, peak_megabytes, run
from benchmarks.timing import Bench, Row, seconds, within

_MODELS, _DUELS, _QUESTIONS = 200, 1_000_000, 50_000


def suite(bench: Bench) -> Iterator[Row]:
    chance = np.random.default_rng(1)
    strengths, a = chance.normal(size=_MODELS), chance.integers(_MODELS, size=_DUELS)
    b, question = (a + chance.integers(1, _MODELS, _DUELS)) % _MODELS, chance.integers(_QUESTIONS, size=_DUELS)
    a_won = chance.logistic(size=_DUELS) < strengths[a] - strengths[b]
    file = bench.scratch / "duels.csv"
    rows = (
        f"model-{i},model-{j},{'ba'[won]},q{q}\n" for i, j, won, q in zip(a, b, a_won.tolist(), question, strict=True)
    )
    file.write_text("a,b,winner,question\n" + "".join(rows))
    command = (APPLIANCE, "rank", file, "--json")
    yield within("rank-million", median(seconds(lambda: run(*command)) for _ in range(bench.repeats)), 3, "s")
    yield within("rank-million-memory", peak_megabytes(*command), 1000, "MB")

    # Ours also computes clustered errors and tests every pair. The peers give strengths alone.
    duels = Duels(_MODELS, a, b, a_won.astype(float), question)
    results = list(zip(np.where(a_won, a, b).tolist(), np.where(a_won, b, a).tolist(), strict=True))
    named = (a.tolist(), b.tolist(), [evalica.Winner.X if won else evalica.Winner.Y for won in a_won])
    for name, peer in (
        ("choix", lambda: choix.ilsr_pairwise(_MODELS, results)),
        ("evalica", lambda: evalica.bradley_terry(*named)),
    ):
        yield bench.compare(
            f"fit-vs-{name}",
            lambda: seconds(lambda: standing_of(duels, clustered=True)),
            lambda peer=peer: seconds(peer),
            None,
        )
