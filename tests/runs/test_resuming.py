"""The record alone says what is finished, and no state of it is a dead end."""

import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from appliance.core.calls import Reply
from appliance.core.errors import ApplianceError, InputError, OperatorError
from appliance.core.run_folder import DERIVED, RECORD, RESULT, RUNS
from appliance.core.settings import SpeedSettings
from appliance.evals.battle.method import play_battle
from appliance.leaderboard.reading import read_runs
from appliance.runs import reports
from appliance.scheduler.record import Record
from appliance.scheduler.replay import failed_keys
from appliance.scheduler.salvage import is_damaged, salvage
from appliance.scheduler.scheduler import run_method
from appliance.scheduler.sqlite_pages import PAGE_BYTES
from tests.support.chat import completion, stream
from tests.support.cli import write_battle
from tests.support.runs import report_here, resume_here, run_here
from tests.support.scripted import Scripted, battle_of, field, outcome, play, remote

RELEASED = Path(__file__).parents[1] / "formats" / "run-1"


def battle(server, out=None):
    file = write_battle([server.model(name) for name in "abc"], questions=["Why?"], speed={"runs": 0}, method="1.0")
    return run_here(file, out=out)


def with_five_unreadable_verdicts(server):
    left = iter(range(5))

    def mumble(exchange, body):
        if "material to judge" not in json.dumps(body) or next(left, None) is None:
            return False
        stream(exchange, completion("Both have their merits."))
        return True

    server.trick = mumble
    finished = battle(server)
    server.requests = []
    return finished


def test_unreadable_verdicts_are_asked_again_and_nothing_else(server, capsys):
    with_five_unreadable_verdicts(server)
    mended = resume_here(retry_failed=True)
    assert "Asking 5 failed calls again" in capsys.readouterr().err and len(server.asked()) == 5
    assert mended["jury"] == battle(server)["jury"]


@pytest.mark.parametrize("phase", ["self-grade", "propose", "vote", "audit", "duel", "ruling", "grade"])
def test_a_reply_of_any_phase_that_cannot_be_used_is_asked_again(phase):
    settings = battle_of([*field(2), remote("r")], questions=2, speed=SpeedSettings(runs=0))
    backend = Scripted(lambda call: Reply("Hm.") if call.phase == phase else None)
    with pytest.raises(ApplianceError, match="No contestant proposed") if phase == "propose" else nullcontext():
        play(settings, backend, "run")
    with Record(Path("run", RECORD)) as record:
        keys = failed_keys(play_battle(settings), settings.seed, record)
        record.reopen(keys)
    assert keys and set(keys) == {call.key for call in backend.asked if call.phase == phase}
    assert outcome(play(settings, folder="run")) == outcome(play(settings))


def test_a_proposal_that_others_made_up_for_does_not_put_the_questions_at_stake():
    settings = battle_of(field(3), questions=2)
    play(settings, backend := Scripted(lambda call: Reply("Hm.") if call.key == "propose/hard/1.0/m1" else None), "run")
    assert "propose/hard/1.0/m1" in (call.key for call in backend.asked)
    with Record(Path("run", RECORD), write=False) as record:
        assert not failed_keys(play_battle(settings), settings.seed, record)


@pytest.mark.parametrize("goes_on", [lambda _: resume_here(), battle], ids=["resume", "battle"])
def test_an_interrupted_retry_is_unfinished_whatever_files_lie_beside_it(server, goes_on):
    folder = with_five_unreadable_verdicts(server).folder
    shutil.copytree(folder, "before")
    server.trick = lambda exchange, body: exchange.send(401, {}) or True
    with pytest.raises(OperatorError):
        resume_here(retry_failed=True)
    assert not any((folder / name).exists() for name in DERIVED)

    for name in DERIVED:  # as release 0.2.0 left it
        shutil.copy(Path("before", name), folder)
    with Record(folder / RECORD) as record:
        record.add_notes(finished=True)
    with pytest.raises(ApplianceError, match="is unfinished"):
        report_here(folder)
    assert "unfinished" in read_runs(RUNS).skipped[folder.name]
    server.trick = lambda *_: False
    assert goes_on(server).folder == folder and list(read_runs(RUNS).digests) == [folder.name]
    with pytest.raises(InputError, match="no unfinished run"):
        resume_here()


def test_a_run_that_was_stopped_while_it_wrote_its_report_is_not_begun_anew(server, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(reports, "write_digest", interrupt)
        battle(server)
    server.requests = []
    folder = battle(server).folder
    assert not server.requests
    (folder / RESULT).unlink()
    assert battle(server).folder != folder and resume_here().folder == folder


def calls_in(path):
    with closing(sqlite3.connect(path)) as database:
        return set(database.execute("SELECT key, reply, request FROM calls"))


def zeroed(data, page):
    return data[: page * PAGE_BYTES] + bytes(PAGE_BYTES) + data[(page + 1) * PAGE_BYTES :]


@pytest.mark.parametrize("closed", [True, False], ids=["closed", "killed"])
def test_a_lost_page_or_end_costs_only_the_calls_in_it(closed):
    long = Scripted(lambda call: Reply("Tides. " * 1500) if call.key == "consistency/q01/1/m1" else None)
    untimed = battle_of(field(3), questions=1, method="1.0", speed=SpeedSettings(runs=0))
    with Record(Path("whole")) as record:
        record.add_notes(kind="battle", revision=2, today="2027-01-01", settings={"topic": "Tides"})
        run_method(play_battle(untimed), 1, record, long, long)
    with Record(Path("whole")) as record:
        run_method(play_battle(replace(untimed, speed=SpeedSettings(runs=1))), 1, record, long, long)
        unclosed, log = Path("whole").read_bytes(), Path("whole-wal").read_bytes()
    data, expected, path = Path("whole").read_bytes() if closed else unclosed, calls_in("whole"), Path(RECORD)
    assert not is_damaged(Path("whole"))
    for damaged in [data[:-100], *(zeroed(data, page) for page in range(len(data) // PAGE_BYTES))]:
        path.write_bytes(damaged)
        if not closed:
            Path(f"{RECORD}-wal").write_bytes(log)
        if is_damaged(path):
            salvage(path)
        saved = {call for call in calls_in(path) if not call[0].startswith("retry/")}
        assert saved <= expected and len(expected - saved) <= 8
        with Record(path, write=False) as record:
            assert record.note("settings") == {"topic": "Tides"}
        assert not is_damaged(path)


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-100], lambda data: zeroed(data, data.index(b"answer/q01/a") // PAGE_BYTES)],
    ids=["end", "page"],
)
def test_a_damaged_run_says_so_goes_on_and_keeps_the_damaged_file(server, damage):
    clean = battle(server)
    path, asked, server.requests = clean.folder / RECORD, len(server.asked()), []
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(ApplianceError, match="is damaged") as refusal:
        report_here(clean.folder)
    assert f"appliance resume {clean.folder}" in refusal.value.__notes__[0]
    mended = resume_here(clean.folder)
    assert outcome(mended) == outcome(clean) and "damaged" in mended["warnings"][-1]
    assert len(server.asked()) < asked and (clean.folder / f"damaged-1-{RECORD}").read_bytes() == damaged


def test_a_released_run_that_lost_no_call_is_mended_without_its_models():
    expected = report_here(shutil.copytree(RELEASED, RUNS / "old"))
    (RUNS / "old" / RECORD).write_bytes(zeroed((RELEASED / RECORD).read_bytes(), 0))
    mended = resume_here()
    assert mended | {"warnings": mended["warnings"][:-1]} == expected


def test_a_released_record_that_lost_its_settings_says_how_to_use_its_calls():
    path = shutil.copytree(RELEASED, RUNS / "old") / RECORD
    path.write_bytes(zeroed(data := path.read_bytes(), data.index(b'settings{"models"') // PAGE_BYTES))
    with pytest.raises(ApplianceError, match="--out runs/old"):
        resume_here()
    assert calls_in(path) == calls_in(shutil.copy(RELEASED / RECORD, "."))
    assert (RUNS / "old" / f"damaged-1-{RESULT}").exists()


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_report_gives_the_result_of_a_read_only_folder(journal, capsys):
    expected = report_here(shutil.copytree(RELEASED, Path("writable")))
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        folder, user = Path(name), os.getuid()
        with closing(sqlite3.connect(shutil.copy(RELEASED / RECORD, folder))) as database:
            database.execute(f"PRAGMA journal_mode = {journal}")
        folder.chmod(0o555)
        os.setresuid(user or 65534, user or 65534, user)  # permissions do not hold for root
        try:
            result = report_here(folder)
        finally:
            os.setresuid(user, user, user)
    assert result == expected and "were not written again: Permission denied" in capsys.readouterr().err
