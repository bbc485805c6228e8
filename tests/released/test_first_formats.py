"""What released versions wrote must open in every later one. Add to tests/formats/, and never change what is there."""

import json
import shutil
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from appliance.core.run_folder import RECORD, RESULT
from appliance.scheduler.record import Record
from tests.support.cli import appliance, appliance_json

FORMATS = Path(__file__).parents[1] / "formats"


def holds(new, old):
    """Later releases may add keys, and may round differently."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items() if key != "appliance")
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == (pytest.approx(old, rel=1e-6, abs=1e-9) if isinstance(old, float) else old)


@pytest.mark.parametrize("lock", sorted(FORMATS.glob("lock-*")), ids=lambda path: path.name)
def test_a_released_lock_opens_and_survives_a_rewrite(lock):
    shutil.copy(lock, "models.lock")
    first, *others = (written := tomllib.loads(lock.read_text())["models"])
    assert [row["name"] for row in appliance_json("list")["models"]] == list(written)
    appliance("remove", first)
    assert holds(tomllib.loads(Path("models.lock").read_text())["models"], {name: written[name] for name in others})


@pytest.mark.parametrize("run", sorted(FORMATS.glob("run-*")), ids=lambda path: path.name)
def test_a_released_run_gives_its_result_again_and_joins_the_leaderboard(run):
    shutil.copytree(run, "runs/old")
    before = appliance_json("leaderboard")
    assert len(before["runs"]) == 1 and not before["skipped"]
    released = json.loads((run / RESULT).read_text())
    # The figures stay. The advice drawn from them follows today's rule, and so do intervals over two questions.
    del released["limits"]  # reworded
    for row in released["ranking"]:
        del row["score_interval"]
    figures = [{key: each[key] for key in ("model", "kld")} for each in released["recommendation"]["candidates"]]
    released["fidelity"] = [row | {"kld_interval": None} for row in released["fidelity"]]
    assert holds(appliance_json("report", "runs/old"), released | {"recommendation": {"candidates": figures}})
    assert appliance_json("leaderboard") == before


def test_an_unfinished_battle_whose_prompts_have_changed_asks_only_those_again(real_store, real_models):
    """Since this run was made, a local juror's grades have got another prompt."""
    shutil.copytree(FORMATS / "run-1", "run")
    with closing(sqlite3.connect(f"run/{RECORD}")) as record, record:
        record.execute("DELETE FROM notes WHERE name IN ('finished', 'outcome')")
        record.execute("DELETE FROM calls WHERE key LIKE 'grade/q02/%'")
    # A quant that is built here may differ by compiler from the one that the run was made with.
    stored = {row["name"].casefold(): row for row in appliance_json("verify", *real_models)["files"]}
    with Record(Path("run") / RECORD) as record:
        for model in (settings := record.note("settings"))["models"]:
            model["source"]["files"][0] |= {
                "path": str(real_models[model["name"]]),
                "sha256": stored[model["name"]]["sha256"],
            }
        record.add_notes(settings=settings)
    result = appliance_json("resume", "run")
    old = json.loads((FORMATS / "run-1" / RESULT).read_text())
    assert (result["method_revision"], result["duels"], len(result["grades"])) == (2, old["duels"], 4)
    with closing(sqlite3.connect(f"run/{RECORD}")) as record:
        since = "finished_at > (SELECT max(started_at) FROM sittings)"
        assert {key.split("/")[0] for (key,) in record.execute(f"SELECT key FROM calls WHERE {since}")} == {"grade"}
