"""The leaderboard over real run folders: its pools, its files, its server and its pages."""

import csv
import http.client
import json
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

import appliance as api
from appliance.core.run_folder import RECORD
from appliance.leaderboard import reading
from appliance.leaderboard.board import SkippedRow
from appliance.leaderboard.reading import read_runs
from appliance.leaderboard.site import Site
from appliance.runs.preflight import Workspace
from appliance.runs.runner import resume_run
from appliance.scheduler.record import Record
from tests.support.chat import completion, stream
from tests.support.cli import appliance, appliance_json, start, write_battle
from tests.support.texts import HOSTILE

FORMULA = "=cmd|' /c calc'!A1"


def run(kind, source, **options):
    return api.run(source, kind=kind, fresh=True, offline=True, **options).folder


def board():
    return Site(read_runs(Path("runs"))).board


def liking_strong(exchange, body):
    """Contestants say their model's id, and judges prefer "strong"."""
    asked = body["messages"][-1]["content"]
    if "Score each agent" in asked:
        seats = dict(re.findall(r"agent (\d)\]\n(.*)", asked))
        stream(
            exchange, completion(json.dumps({f"agent_{s}": 9 if "strong" in said else 3 for s, said in seats.items()}))
        )
    elif "response_format" not in body:
        stream(exchange, completion(f"{body['model']} {HOSTILE}"))
    return "Score each agent" in asked or "response_format" not in body


@pytest.fixture
def file_of(server):
    server.trick = liking_strong

    def written(names=("strong", "weak"), judge="judge", **settings):
        models = [
            server.model(id, name=name, role="answeronly") for id, name in zip(("strong", "weak"), names, strict=True)
        ]
        tables = {"arena": {"scenarios": "late-parcel"}, "grade": {"per_category": 1}}
        tables["speed"] = {"runs": 2, "max_tokens": 10}  # the length that the server reports
        return write_battle([*models, server.model(judge, role="judgeonly")], **tables | settings)

    return written


@contextmanager
def serving():
    with start("serve", "--port", 0) as process:
        try:
            yield re.search(r"http://(127\.0\.0\.1:\d+)/", process.stderr.readline())[1]
        finally:
            process.terminate()


def fetch(address, path, method="GET", **headers):
    (connection := http.client.HTTPConnection(address)).request(method, path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_ratings_carry_across_runs_and_names_and_are_the_same_when_rebuilt(file_of):
    run("arena", file_of())
    first, second = board().arena
    assert [first.mu, first.sigma, second.mu] == pytest.approx([29.396, 7.171, 20.604], abs=0.002)
    assert first.conservative == pytest.approx(29.396 - 3 * 7.171, abs=0.01)
    assert (first.panel_score, first.live_score, first.small_panel_games) == (0.09, 0.9, 1)
    run("arena", file_of(names=("renamed", "weak"), arena={"scenarios": "hot-battery"}))
    before = board()
    assert [(row.name, row.games) for row in before.arena] == [("renamed", 2), ("weak", 2)]

    for folder, name in zip(sorted(Path("runs").iterdir()), "ba", strict=True):
        (folder / "digest.json").unlink()
        folder.rename(folder.with_name(name))
    assert board().arena == before.arena and not list(Path("runs").glob("*/digest.json"))


def test_only_comparable_runs_are_pooled(file_of):
    for settings in (
        {},
        {},
        {"judge": "other"},
        {"speed": {"runs": 2, "max_tokens": 10, "location": "attic"}, "generation": {"max_tokens": 9}},
    ):
        run("monitor", file_of(**settings))
    run("arena", file_of())
    run("arena", file_of(same_family_jury=True))
    found = board()
    assert sorted(row.n for row in found.speed if row.name == "strong") == [2, 6]
    assert sorted(row.n for row in found.grading if row.name == "strong") == [6, 6, 6]
    assert [(row.pool, row.games) for row in found.arena if row.name == "strong"] == [("A1", 1), ("A2", 1)]


def test_a_local_model_is_its_hash(tiny_field):
    llama, gemma = (Path(each["model"]) for each in tiny_field[:2])
    shutil.copy(llama, "renamed.gguf")
    run("speed", [str(llama)], runs=1)
    run("speed", ["renamed.gguf"], runs=1)
    shutil.copy(gemma, "renamed.gguf")
    run("speed", ["renamed.gguf"], runs=1)
    assert sorted(row.n for row in board().speed) == [1, 2]
    assert all(re.fullmatch(r"renamed \(\w{8}\)", row.name) for row in board().models)


def test_a_high_error_rate_is_marked_once_it_lasts_and_until_it_passes(server):
    def pinged(times, *, failing):
        server.trick = lambda exchange, body: failing and not exchange.send(500, {})
        for _ in range(times):
            run("ping", write_battle([server.model("m")]))
        return board().availability[0].high_error_rate

    assert [pinged(2, failing=True), pinged(1, failing=True)] == [False, True]
    assert [pinged(12, failing=False), pinged(1, failing=False)] == [True, False]  # 3 of 15, then of 16


def test_a_damaged_folder_is_named_and_skipped(file_of):
    file = file_of()
    folders = [run("ping", file) for _ in range(6)]
    (folders[0] / "result.json").write_text('{"kind')
    (folders[1] / "record.sqlite").write_bytes((folders[1] / "record.sqlite").read_bytes()[:5000])
    (folders[2] / "result.json").unlink()
    (folders[3] / "digest.json").write_text("[1, 2]")  # the record mends this one
    shutil.copytree(folders[4], "runs/copy")
    Path("runs/empty").mkdir()
    found = appliance_json("leaderboard")
    assert {each["run"] for each in found["skipped"]} == {*(each.name for each in folders[:3]), "copy", "empty"}
    assert len(found["runs"]) == 3 and f"Skipped {folders[1].name}: its record" in appliance("leaderboard").stdout


def test_a_record_is_opened_only_if_it_has_changed_since_its_digest(file_of, monkeypatch):
    folder = run("ping", file_of())
    opened = []
    monkeypatch.setattr(reading, "Record", lambda path, write: opened.append(path) or Record(path, write=write))
    assert len(board().runs) == 1 and not opened
    (folder / RECORD).touch()  # as a copy to another disk would
    assert len(board().runs) == 1 and len(opened) == 1
    appliance("report", folder)
    assert len(board().runs) == 1 and len(opened) == 1


def test_a_digest_does_not_outweigh_a_record_that_was_reopened_or_overwritten(file_of):
    reopened, overwritten = (run("ping", file_of()) / RECORD for _ in range(2))
    was = reopened.stat()
    with Record(reopened) as record:
        record.reopen([])
        assert "unfinished" in board().skipped[0].reason
    os.utime(reopened, ns=(was.st_atime_ns, was.st_mtime_ns))  # as where the file system's clock is coarse
    data = overwritten.read_bytes()
    overwritten.write_bytes(data[:100].ljust(len(data), b"\0"))
    assert [row.reason for row in board().skipped] == [
        "it is unfinished; `appliance resume` finishes it",
        "its record.sqlite is damaged",
    ]


def test_the_command_imports_neither_the_page_templates_nor_any_kind_of_run(file_of, monkeypatch):
    run("monitor", file_of())
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    for imported in (appliance("leaderboard").stderr, appliance("leaderboard", "--json").stderr):
        assert "leaderboard.reading" in imported and not re.search(r"jinja2|scipy|evals\.monitor", imported)


def test_of_two_copies_the_one_whose_failures_were_asked_again_counts(server, file_of):
    server.trick = lambda exchange, body: (
        "agent" in str(body) and body["model"] == "weak" and not exchange.send(400, {})
    )
    shutil.copytree(first := run("arena", file_of()), "runs/mended")
    server.trick = liking_strong
    resume_run(Path("runs/mended"), Workspace(offline=True), max_cost_usd=None, retry_failed=True)
    found = board()
    assert found.skipped == [SkippedRow(first.name, "it is a copy of mended")]
    assert [row.games for row in found.arena] == [1, 1]


def test_export_keeps_text_as_text_and_overwrites_only_its_own(file_of):
    assert "no finished run" in appliance("leaderboard").stdout
    run("monitor", file_of(names=(FORMULA, "weak")))
    appliance("export")
    assert json.loads(Path("export/leaderboard.json").read_text()) == appliance_json("leaderboard")
    with Path("export/grading.csv").open(newline="") as file:
        assert {row["name"] for row in csv.DictReader(file)} == {f"'{FORMULA}", "weak"}
    assert "Marked runs" in Path("export/index.html").read_text()
    shutil.rmtree("runs")
    appliance("export")
    assert not list(Path("export/models").iterdir())
    Path("index.html").write_text("mine")
    assert "never overwritten" in appliance("export", "--out", ".", code=2).stderr


def test_serve_gives_out_results_and_nothing_else(file_of):
    folder = run("monitor", file_of())
    Path("secret.json").write_text("secret")
    with serving() as address:
        assert json.loads(fetch(address, "/leaderboard.json")[1]) == appliance_json("leaderboard")
        assert fetch(address, f"/{folder}/result.json") == (200, (folder / "result.json").read_bytes())
        assert fetch(address, "/speed_history.csv")[1].count(b"\n") == 1 + 2
        (folder / "report.html").unlink()
        (folder / "report.html").symlink_to(Path("secret.json").absolute())
        hidden = [f"/{folder}/{name}" for name in ("record.sqlite", "report.html", "", "../../secret.json")]
        for path in (*hidden, "/secret.json", "/runs/../result.json", "/runs/%2e%2e/secret.json", "/runs/", "/%00"):
            assert fetch(address, path)[0] == 404
        assert fetch(address, "/", "POST")[0] == fetch(address, "/", "DELETE")[0] == 501
        assert fetch(address, "/", Host="rebound.example")[0] == 403
        run("monitor", file_of())
        assert len(json.loads(fetch(address, "/leaderboard.json")[1])["runs"]) == 2


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_pages_lead_from_the_board_to_a_model_to_a_replay_also_on_a_phone(file_of, visit, scheme):
    file = file_of(names=(HOSTILE, "weak"))
    run("monitor", file)
    run("monitor", file)
    run("arena", file)

    def is_sound():
        return page.locator("script, img").count() == 0 and page.evaluate("document.documentElement.scrollWidth") == 360

    with serving() as address:
        page = visit(f"http://{address}/", viewport={"width": 360, "height": 740}, color_scheme=scheme)
        assert is_sound() and "29.4 ±7.2 A1" in page.locator("table").first.inner_text()
        page.get_by_role("link", name=HOSTILE).first.click()
        assert is_sound() and page.locator("h1").inner_text() == HOSTILE and page.locator("polyline").count() == 2
        page.locator("a[href*='runs/']").last.click()
        assert is_sound() and "Prompts and answers" in page.inner_text("body")
        page.go_back()
        page.locator("a[href*='runs/']").first.click()
        assert is_sound() and "Where is it?" in page.locator(".frame:visible").inner_text()
        page.get_by_text("Turn 3").click()
        assert "money back" in page.locator(".frame:visible").inner_text()
        assert page.locator(".frame:visible meter").evaluate_all("all => all.map(each => each.value)") == [1, 0.4]
