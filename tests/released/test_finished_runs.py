"""A run that 0.2.0 finished keeps its figures. Its record is used as it is, with nothing re-pointed."""

import copy
import json
import re
import shutil

import pytest

from tests.released.unpacking import MADE, changes, printed
from tests.support.cli import appliance_json

# Changed on purpose, each by the line of CHANGELOG.md that is quoted. The keys themselves must stay.
# "Intervals hold on small samples, or are absent."
SCORE, KLD, GRADE = {"ranking[].score_interval"}, {"fidelity[].kld_interval"}, {"grading[].overall_interval"}
RATES = {"gap.interval", *(f"detection[].{rate}_interval" for rate in ("recall", "precision", "false_alarm_rate"))}
# "Their intervals and advice follow today's rules." The file that is named stays.
ADVICE = {f"recommendation.{key}" for key in ("rule", "evidence", "runner_up", "command")}
# "A contestant without duels is unranked."
UNRANKED = {"conclusion", *(f"ranking[].{key}" for key in ("score", "group", "self_image_gap"))}
ON_PURPOSE = {
    "battle-1-local": KLD | ADVICE,
    "battle-2": SCORE,
    "battle-2-local": SCORE | KLD | ADVICE,
    "battle-failures": SCORE,
    "battle-no-verdict": KLD | ADVICE | UNRANKED,
    "fidelity": KLD,
    "grade": GRADE,
    "grade-local": GRADE,
    "monitor": GRADE,
    # The conclusion quotes an interval. A warning about guessing is new, and the limit that it replaces is reworded.
    "vision": RATES | {"conclusion", "warnings", "limits"},
}


def without_the_providers_words(text):
    # "Results hold no private path and no error text of a provider's."
    return text.replace("HTTP 400: not today", "HTTP 400")


@pytest.mark.parametrize("name", MADE["finished"])
def test_report_gives_every_key_and_figure_again(written, name):
    run = written / "finished" / name
    old = json.loads(without_the_providers_words((run / "result.json").read_text()))
    derived = [file for file in run.iterdir() if file.name != "record.sqlite"]
    for file in derived:
        file.unlink()
    new = appliance_json("report", run)
    assert json.loads((run / "result.json").read_text()) == new and all(file.stat().st_size for file in derived)
    assert all(model["name"] in (run / "report.html").read_text() for model in old["models"])

    if old.get("recommendation"):  # "The recommendation always names a file that can run: the reference ..."
        candidates = new["recommendation"]["candidates"]
        candidates[:] = (each for each in candidates if each["model"] != "maker/tiny-gguf:f16")
    if name == "battle-no-verdict":  # the unranked stand in the order of their names
        old["ranking"].sort(key=lambda row: row["model"])
    # One sentence of a battle's limits is reworded.
    assert set(changes(old, new)) - {"appliance", *(["limits"] if "battle" in name else [])} <= ON_PURPOSE.get(
        name, set()
    )


def test_the_advice_stays_at_the_context_that_was_found_to_fit(written):
    run = written / "finished/battle-2-local"
    old = json.loads((run / "result.json").read_text())["recommendation"]
    new = appliance_json("report", run)["recommendation"]
    assert re.findall(r" -c \d+", new["command"]) == re.findall(r" -c \d+", old["command"]) == [" -c 8192"]


def test_all_join_the_leaderboard_with_their_digests_or_without(written):
    shutil.copytree(written / "finished", "runs", dirs_exist_ok=True)
    board = appliance_json("leaderboard")
    assert len(board["runs"]) == len(MADE["finished"]) and not board["skipped"]
    old = json.loads(without_the_providers_words(json.dumps(printed(written, "leaderboard"))))
    new = copy.deepcopy(board)
    # A pool's description ends with a hash of what it is told apart by, which is internal.
    for pool in (*old["pools"], *new["pools"]):
        pool["measured"] = re.sub(r" \[[0-9a-f]{8}\]$", "", pool["measured"])
    for each in (old, new):  # "speed tables follow the pace"
        each["speed"].sort(key=lambda row: (row["pool"], row["name"]))
    assert list(changes(old, new)) == []
    for digest in written.glob("work/runs/*/digest.json"):
        digest.unlink()
    assert appliance_json("leaderboard") == board
