"""appliance.run, plan and load, as a program or a notebook uses them."""

import asyncio
import json
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

import appliance
from appliance.config.battle_file import RunFile
from appliance.config.resolution import Config, untimed
from appliance.core.asking import ask, together
from appliance.core.calls import Message, Prompt
from appliance.core.models import Generation
from appliance.core.settings import Settings
from appliance.evals.common.result import common_result
from appliance.evals.common.view import run_view
from appliance.evals.kind import Eval
from appliance.evals.vision.example_images import plate
from appliance.leaderboard.reading import read_runs
from appliance.render.blocks import Table
from appliance.runs.registry import KINDS, file_schema
from tests.conftest import ROOT
from tests.support.cli import appliance as command
from tests.support.cli import write_battle
from tests.support.endpoints import trio


def test_a_run_is_typed_silent_and_the_same_as_its_json_and_as_what_load_gives(server, capfd):
    result = appliance.run(write_battle(trio(server)), kind="battle", out="runs/one")
    written = Path("runs/one/result.json").read_text()
    assert isinstance(result, appliance.BattleResult) and repr(result) == "<BattleResult in runs/one>"
    assert result.ranking[0].model == json.loads(written)["ranking"][0]["model"] and result.to_json() == written
    assert "runs/one" not in written and appliance.load("runs/one") == appliance.load("one") == result
    assert capfd.readouterr() == ("", "")


def test_it_works_inside_a_running_event_loop_with_local_models(tiny_field, capfd):
    async def cell():
        file = write_battle(tiny_field, questions=["Why?"])
        return appliance.plan(file), appliance.run(file)

    plan, result = asyncio.run(cell())
    assert len(result.ranking) == 3 and sum(result.model_loads.values()) == pytest.approx(plan.model_loads, abs=3)
    assert capfd.readouterr() == ("", "")


def test_the_lock_the_runs_folder_and_the_progress_are_arguments(hub, gguf, monkeypatch, capfd):
    class Listener(appliance.Progress):
        def answered(self, call, *, reused):
            heard.append(call.phase)

    heard, _ = [], Path("project").mkdir()
    hub.serve_this_process(monkeypatch, Path.cwd())
    hub.publish("maker/tiny-GGUF", {"tiny-F16.gguf": gguf()})
    options = {"kind": "speed", "runs": 2, "lock": "project/models.lock", "runs_dir": "project/runs"}
    with pytest.raises(appliance.InputError, match="not in the store"):
        appliance.run(["maker/tiny-GGUF:f16"], **options)
    result = appliance.run(["maker/tiny-GGUF:f16"], pull=True, progress=Listener(), **options)
    assert heard == ["speed"] * 2 and result.speed[0].n == 2 and result.folder.parent == Path("project/runs")
    assert "maker/tiny-gguf:f16" in Path("project/models.lock").read_text()
    assert not Path("models.lock").exists() and not Path("runs").exists() and capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", ["battle", "grade", "arena", "vision", "speed", "ping", "monitor"])
def test_a_plan_counts_the_calls_of_any_kind_of_run_and_makes_none(server, kind):
    models = [*(server.model(name, role="answeronly") for name in "ab"), server.model("j", role="judgeonly")]
    Path("images").mkdir()
    plate("1", "").save("images/one.png")
    Path("images/labels.csv").write_text("file,defect\none.png,no\n")
    file = write_battle(models, questions=["Why?"], grade={"per_category": 1}, vision={"images": "images"})
    plan = appliance.plan(file, kind=kind)
    assert not server.requests and not Path("runs").exists()
    assert plan.calls == appliance.run(file, kind=kind).calls


def test_a_tilde_means_the_home_folder_in_every_path(server, monkeypatch):
    monkeypatch.setenv("HOME", str(home := Path("me").absolute()))
    home.mkdir()
    write_battle(trio(server), "me/battle.toml")
    assert appliance.run("~/battle.toml", kind="ping", out="~/one").folder == home / "one"
    assert appliance.load("~/one").calls == 3 and not Path("~").exists()


@pytest.mark.parametrize("vram_bytes", [24 * 2**30, [24]])
def test_a_card_size_that_is_no_list_of_bytes_is_refused(vram_bytes):
    with pytest.raises(appliance.InputError, match="list with each card's bytes"):
        appliance.plan("battle.toml", vram_bytes=vram_bytes)


def test_the_plan_of_a_ping_leaves_out_a_lost_file_as_the_run_does(server):
    file = write_battle([*trio(server), {"name": "lost", "model": "lost.gguf"}])
    plan = appliance.plan(file, kind="ping")
    assert plan.calls == appliance.run(file, kind="ping").calls == 3 and "lost was left out" in plan.warnings[0]


def test_the_command_prints_the_same_plan(server):
    file = write_battle(trio(server))
    assert f"about {appliance.plan(file, kind='ping').calls} calls" in command("ping", file, "--dry-run").stdout


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("nothing.toml", {}, "nothing.toml: No such file"),
        ("battle.toml", {"kind": "duel"}, "no run of the kind duel, only battle, "),
        ("battle.toml", {"runs": "elsewhere"}, "unexpected keyword argument 'runs'"),
        (["battle.toml", "other.toml"], {}, "takes one battle file"),
        (["a.gguf"], {"kind": "fidelity"}, "'reference'"),
        (["a.gguf"], {"kind": "speed", "runs": -1}, "`runs` should be greater"),
        ({"topic": "Tea"}, {}, "`source` is the path"),
        ("battle.toml", {"progress": print}, "instance of appliance.Progress"),
    ],
)
def test_a_wrong_argument_raises_an_error_that_names_it(source, options, message):
    with pytest.raises(appliance.InputError, match=message):
        appliance.run(source, **options)


def test_the_examples_of_the_docs_page_run_and_a_type_checker_follows_them(server):
    write_battle(trio(server), "quants.toml")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    Path("example.py").write_text("\n".join(map(textwrap.dedent, blocks)))
    assert "duel calls" in subprocess.check_output([sys.executable, "example.py"], text=True)
    Path("wrong.py").write_text('import appliance\nappliance.run("a.toml").ranking[0].modle\n')
    mypy = [sys.executable, "-m", "mypy", "--cache-dir", ROOT / ".mypy_cache"]
    files = [Path(name).absolute() for name in ("example.py", "wrong.py")]
    [error, _] = subprocess.run([*mypy, *files], cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    assert 'wrong.py:2: error: "RankingRow" has no attribute "modle"' in error


def test_a_new_kind_of_run_is_one_module_and_one_line_of_the_registry(server, monkeypatch):
    class EchoFile(RunFile):
        word: str = "hello"

    @dataclass(frozen=True, kw_only=True)
    class Echo(Settings):
        word: str

    @dataclass(frozen=True, kw_only=True)
    class EchoResult(appliance.Result):
        said: list[str]

    def configure(source):
        file = source.read(EchoFile)
        return Config(untimed(file, file.models), source.path, lambda common: Echo(**vars(common), word=file.word))

    async def method(echo):
        prompt = Prompt((Message("user", echo.word),), Generation(8))
        return [reply.text for reply in await together(ask(f"echo/{m.name}", m, prompt) for m in echo.models)]

    echo = Eval(
        file=EchoFile,
        configure=configure,
        settings=Echo,
        method=method,
        outcome=list[str],
        result=lambda run, said: EchoResult(**vars(common_result(run)), said=said),
        view=lambda result: run_view(result, [Table("Echoes", ["Said"], [[text] for text in result.said])]),
    )
    monkeypatch.setitem(sys.modules, "appliance.evals.echo.kind", SimpleNamespace(EVAL=echo))
    monkeypatch.setitem(KINDS, "echo", ("echo", "Say a word."))
    monkeypatch.setattr("appliance.runs.preflight.file_schema", file_schema.__wrapped__)
    result = appliance.run(write_battle(trio(server), word="Ahoy"), kind="echo")
    assert len(result.said) == 3 and server.asked()[0]["messages"][0]["content"] == "Ahoy"
    assert all("Echoes" in (result.folder / name).read_text() for name in ("report.html", "summary.md"))
    assert list(read_runs(Path("runs")).digests) == [result.folder.name]
