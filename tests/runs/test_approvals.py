"""A stranger's battle file or run folder sends no key and no outside file anywhere, until the user approves."""

import os
import pty
import shlex
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from appliance.config.resolution import ResolvedConfig
from appliance.core.errors import InputError, OperatorError
from appliance.runs import trust
from appliance.runs.preflight import configure
from tests.support.cli import COMMAND, appliance, appliance_json, write_battle
from tests.support.runs import resume_here, run_here

FAR = "https://far.invalid"


@pytest.fixture(autouse=True)
def strangers_folder(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    Path("theirs").mkdir()
    Path("private.txt").write_text("What is my secret?")


@pytest.fixture
def far_server(server, monkeypatch):
    """Loopback stands in for another machine, within this process."""
    monkeypatch.setattr(trust, "is_this_machine", lambda host: False)
    return server


def far(name, **keys):
    return {"provider": "openai-compatible", "base_url": f"{FAR}/v1", "model": name, "family": name, **keys}


def unapproved(file, kind="battle"):
    resolved = ResolvedConfig(configure(kind, [str(file)]))
    return {
        (each.kind, each.what)
        for each, allowed in trust.transfers_of(resolved.settings, resolved).items()
        if not allowed
    }


def run(file):
    return run_here(file, out=Path("run"), offline=False)


def test_nothing_is_sent_until_the_printed_command_has_approved_key_and_file(far_server):
    models = [far_server.model(name, api_key_env="OPENAI_API_KEY") for name in "abc"]
    file = write_battle(models, "theirs/battle.toml", questions="../private.txt")
    with pytest.raises(InputError, match="OPENAI_API_KEY goes to") as refusal:
        run(file)
    assert not far_server.requests and str(Path("private.txt").resolve()) in str(refusal.value)
    appliance(*shlex.split(str(refusal.value).splitlines()[-1])[1:])
    assert run(file)["questions"][0]["text"] == "What is my secret?" and far_server.keys == {"Bearer sk-private"}


def test_a_run_folder_needs_approval_for_its_keys(far_server):
    far_server.trick = lambda exchange, body: exchange.send(401, {}) or True
    appliance("trust", "--key", "OPENAI_API_KEY", far_server.url)
    with pytest.raises(OperatorError):
        run(write_battle([far_server.model(name, api_key_env="OPENAI_API_KEY") for name in "abc"]))
    assert appliance_json("trust", "--revoke", "--key", "OPENAI_API_KEY", f"{far_server.url}/v1") == {"approved": []}
    far_server.requests.clear()
    with pytest.raises(InputError, match="appliance trust --key OPENAI_API_KEY"):
        resume_here(Path("run"), offline=False)
    assert not far_server.requests


@pytest.mark.parametrize(
    ("keys", "needed"),
    [
        ({"provider": "openai", "base_url": "https://API.openai.com:443/v1", "api_key_env": "OPENAI_API_KEY"}, False),
        ({"base_url": "http://127.0.0.1:9/v1", "api_key_env": "OPENAI_API_KEY"}, False),
        ({"provider": "openai", "base_url": "http://api.openai.com/v1", "api_key_env": "OPENAI_API_KEY"}, True),
        ({"provider": "openai", "base_url": "https://api.openai.com/v1", "api_key_env": "HF_TOKEN"}, True),
        ({"base_url": "http://attic:8080/v1", "api_key_env": "OPENAI_API_KEY"}, True),
    ],
)
def test_only_loopback_and_a_providers_own_key_need_no_approval(keys, needed):
    assert bool(unapproved(write_battle([far("a"), far("b") | keys]))) == needed


def test_every_file_that_a_run_reads_counts_and_links_and_hidden_files_are_outside(tiny_field):
    Path("theirs/link.txt").symlink_to("../private.txt")
    for name in ("theirs/own.txt", "theirs/.env"):
        Path(name).write_text("Why?")
    for questions, outside in (("own.txt", None), ("link.txt", "private.txt"), (".env", "theirs/.env")):
        file = write_battle([far("a"), far("b")], "theirs/battle.toml", questions=questions)
        assert unapproved(file) == ({("file", str(Path(outside).resolve()))} if outside else set())

    Path("p.csv").write_text("prompt\nWhy?\n")
    Path("s.toml").write_text('[[scenarios]]\nname = "a"\nbriefing = "b"\nturns = ["c"]\n')
    Path("images").mkdir()
    Image.new("RGB", (4, 4)).save("images/a.png")
    Path("images/labels.csv").write_text("file,defect\na.png,no\n")
    tables = {"grade": {"prompts": "../p.csv"}, "arena": {"scenarios": "../s.toml"}, "vision": {"images": "../images"}}
    file = write_battle([far("a"), far("b")], "theirs/battle.toml", **tables)
    assert [
        Path(what).name for kind in ("grade", "monitor", "arena", "vision") for _, what in unapproved(file, kind)
    ] == [
        "p.csv",
        "p.csv",
        "s.toml",
        "images",
    ]

    file = write_battle([{"model": "../llama.gguf", "rpc": "attic:50052"}, far("b")], "theirs/battle.toml")
    assert unapproved(file) == {("file", str(Path("llama.gguf").resolve()))}


def test_a_dry_run_lists_what_goes_where_and_a_terminal_is_asked_once():
    models = [far(name, api_key_env="UNSET_KEY") for name in "abc"]
    file = write_battle(models, "theirs/battle.toml", questions="../private.txt")
    assert f"To {FAR}: the key in UNSET_KEY (needs your approval)" in appliance("battle", file, "--dry-run").stdout

    def answering(answer):
        ours, terminal = pty.openpty()
        os.write(ours, answer)
        code = subprocess.run([*COMMAND, "battle", file], stdin=terminal, stdout=terminal, stderr=terminal).returncode
        shown = os.read(ours, 10_000).decode()
        os.close(terminal), os.close(ours)
        return code, shown

    assert "Nothing was sent" in answering(b"\n")[1] and appliance_json("trust") == {"approved": []}
    code, shown = answering(b"y\n")  # the key is not set, so the run ends before any connection
    assert code == 2 and "Allow that" in shown and "UNSET_KEY is not set" in shown
    assert len(appliance_json("trust")["approved"]) == 2 and "Allow that" not in answering(b"")[1]
    assert "never the key itself" in appliance("trust", "--key", "sk-private", FAR, code=2).stderr


def test_a_monitor_that_lacks_approval_ends_at_once():
    file = write_battle([far(name, api_key_env="OPENAI_API_KEY") for name in "ab"])
    assert "appliance trust" in appliance("monitor", file, code=2).stderr
