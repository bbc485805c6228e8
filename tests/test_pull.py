"""The real Hub client and the real command, against a loopback stand-in that serves real GGUF bytes."""

import tomllib
from pathlib import Path

import pytest

from tests.support.cli import appliance, appliance_json, write_battle
from tests.support.hub import sha256
from tests.support.tiny_models import write_tiny_model

REPO, NAME = "someone/Qwen-Tiny-GGUF", "someone/qwen-tiny-gguf:q4_k_m"


@pytest.fixture
def gguf(tmp_path):
    return lambda seed=0, **settings: write_tiny_model(tmp_path / "made.gguf", seed=seed, **settings).read_bytes()


@pytest.fixture
def published(hub, gguf):
    files = {"README.md": b"hi", "mmproj-Q4_K_M.gguf": b"no", "M-Q8_0.gguf": gguf(1), "M-Q4_K_M.gguf": gguf()}
    hub.publish(REPO, files)
    return files["M-Q4_K_M.gguf"]


def lock():
    return tomllib.loads(Path("models.lock").read_text())["models"]


def pull(*more, code=0):
    return appliance("pull", REPO, "--quant", "Q4_K_M", *more, code=code)


def stored(name=NAME):
    return next(Path(row["paths"][0]) for row in appliance_json("list")["models"] if row["name"] == name)


def test_a_pull_pins_the_verified_bytes_and_no_path(hub, published, tmp_path):
    pull()
    file = {"name": "M-Q4_K_M.gguf", "size": len(published), "sha256": sha256(published), "sha256_from": "hub"}
    assert lock() == {
        NAME: {"repository": REPO, "commit": next(iter(hub.commits[REPO])), "family": ["qwen"], "files": [file]}
    }
    assert stored().read_bytes() == published
    assert [row["status"] for row in appliance_json("verify")["files"]] == ["ok"]
    pull("--offline")
    assert len(hub.downloads) == 1


def test_right_size_and_wrong_bytes_in_transit_lock_nothing(hub, published, tmp_path):
    hub.blobs[sha256(published)] = published[:-1] + b"!"
    said = pull(code=1).stderr
    assert sha256(published) in said and sha256(published[:-1] + b"!") in said
    assert not Path("models.lock").exists() and not list((tmp_path / "store").rglob("*.gguf*"))


def test_a_file_that_changes_on_disk_is_refused_until_it_is_pulled_again(hub, published, tiny_field):
    pull()
    stored().write_bytes(published[:-1] + b"!")
    assert [row["status"] for row in appliance_json("verify", code=1)["files"]] == ["changed"]
    said = appliance("battle", write_battle([*tiny_field[:2], {"model": NAME}]), code=1).stderr
    assert sha256(published) in said and "appliance pull" in said and not Path("runs").exists()
    appliance("pull")
    assert stored().read_bytes() == published


def test_an_unknown_quant_or_repository_says_what_there_is(hub, published):
    assert "It has: q4_k_m, q8_0" in appliance("pull", REPO, "--quant", "q4", code=2).stderr
    assert "no repository" in appliance("pull", "nobody/nothing", "--quant", "q4_0", code=2).stderr
    assert "offline" in pull("--offline", code=1).stderr
