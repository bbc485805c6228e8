"""The real Hub client and the real command, against a loopback stand-in that serves real GGUF bytes."""

import os
import pty
import shutil
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import numpy as np
import pytest

from appliance.core.progress import silent
from appliance.store.lock import read_lock
from appliance.store.pull import DownloadSpec, Puller
from tests.support.cli import COMMAND, appliance, appliance_json, start, wait_until, write_battle
from tests.support.hub import sha256
from tests.support.tiny_models import write_tiny_model

REPO, NAME = "someone/Qwen-Tiny-GGUF", "someone/qwen-tiny-gguf:q4_k_m"


@pytest.fixture
def published(hub, gguf):
    files = {"README.md": b"hi", "mmproj-Q4_K_M.gguf": b"no", "M-Q8_0.gguf": gguf(1), "M-Q4_K_M.gguf": gguf(9)}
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
    assert [row["status"] for row in appliance_json("verify", code=1)["files"]] == ["mismatch"]
    said = appliance("battle", write_battle([*tiny_field[:2], {"model": NAME}]), code=1).stderr
    assert sha256(published) in said and "appliance pull" in said and not Path("runs").exists()
    appliance("pull")
    assert stored().read_bytes() == published


def test_an_unknown_quant_or_repository_says_what_there_is(hub, published):
    assert "It has: q4_k_m, q8_0" in appliance("pull", REPO, "--quant", "q4", code=2).stderr
    assert "no repository" in appliance("pull", "nobody/nothing", "--quant", "q4_0", code=2).stderr
    assert "offline" in pull("--offline", code=1).stderr


def breaks_halfway(exchange, content, start):
    exchange.begin(200, {"Content-Length": len(content)})
    exchange.wfile.write(content[: len(content) // 2])
    exchange.close_connection = True


def resumes_at(first, *, claiming=None):
    def answer(exchange, content, start):
        claimed = first(start) if claiming is None else claiming(start)
        exchange.send(
            206, content[first(start) :], {"Content-Range": f"bytes {claimed}-{len(content) - 1}/{len(content)}"}
        )

    return answer


ODD_RESUMES = {
    "ignores the range": lambda exchange, content, start: exchange.send(200, content),
    "starts earlier": resumes_at(lambda start: start - 1000),
    "starts later": resumes_at(lambda start: start + 1000),
    "lies about the start": resumes_at(lambda start: 0, claiming=lambda start: start),
    "names no range": lambda exchange, content, start: exchange.send(206, content[start:]),
    "refuses the range": lambda exchange, content, start: exchange.send(416),
    "sends a login page": lambda exchange, content, start: exchange.send(200, b"<html>Log in</html>"),
    "is overloaded": lambda exchange, content, start: exchange.send(503),
    "sends too much": lambda exchange, content, start: resumes_at(int)(exchange, content + b"more", start),
}


@pytest.mark.parametrize("oddity", ODD_RESUMES)
def test_a_download_that_breaks_and_resumes_oddly_ends_with_the_right_bytes(hub, published, oddity):
    hub.tricks = [breaks_halfway, ODD_RESUMES[oddity]]
    [row] = appliance_json("pull", NAME.replace("someone/qwen-tiny-gguf", REPO))["models"]
    assert Path(row["paths"][0]).read_bytes() == published
    assert hub.downloads[1][1] == len(published) // 2


def test_a_pull_killed_halfway_fetches_only_the_rest(hub, gguf, tmp_path):
    large, released = gguf(edit=lambda tensors: tensors.update(filling=np.ones(2**22, np.float32))), threading.Event()
    hub.publish(REPO, {"M-Q4_K_M.gguf": large})
    hub.tricks = [lambda *request: (breaks_halfway(*request), released.wait(30))]
    process = start("pull", REPO, "--quant", "q4_k_m")
    wait_until(lambda: any(path.stat().st_size > 2**22 for path in tmp_path.glob("store/partial/*/*")))
    process.kill()
    process.communicate()
    released.set()
    assert not Path("models.lock").exists()
    pull()
    assert stored().read_bytes() == large and len(hub.downloads) == 2 and hub.downloads[1][1] > 2**22


def test_pulls_at_once_leave_a_whole_lock_and_fetch_each_file_once(hub, published):
    for process in [start("pull", REPO, "--quant", quant) for quant in ("q4_k_m", "q8_0", "q4_k_m")]:
        assert "Error" not in process.communicate()[1] and process.returncode == 0
    assert [name.partition(":")[2] for name in lock()] == ["q4_k_m", "q8_0"] and len(hub.downloads) == 2


def test_shards_in_a_folder_are_all_locked_and_load_and_a_missing_one_is_refused(hub, tmp_path, tiny_field):
    write_tiny_model(tmp_path / "M-Q4_K_M.gguf", seed=5, split=15)
    shards = {f"Q4_K_M/{path.name}": path.read_bytes() for path in sorted(tmp_path.glob("M-*"))}
    hub.publish(REPO, dict(list(shards.items())[:-1]))
    assert "00003-of-00003" in pull(code=1).stderr and not hub.downloads
    hub.publish(REPO, shards)
    file = write_battle([*tiny_field[:2], {"model": f"{REPO}:q4_k_m"}], questions=["Why?"], speed={"runs": 0})
    result = appliance_json("battle", file, "--pull")
    assert [file["name"] for file in lock()[NAME]["files"]] == list(shards)
    assert result["models"][-1]["sha256"] == [sha256(content) for content in shards.values()]


def test_an_ambiguous_quant_lists_the_candidates_and_file_chooses(hub, gguf):
    hub.publish(REPO, {"a/Small-Q4_K_M.gguf": gguf(1), "Large-Q4_K_M.gguf": gguf(2)})
    assert "Large-Q4_K_M.gguf, a/Small-Q4_K_M.gguf" in pull(code=2).stderr
    appliance("pull", REPO, "--file", "small-q4_k_m.gguf")
    assert stored().read_bytes() == gguf(1)


def test_a_replaced_file_is_fetched_as_locked_and_only_update_moves_the_pin(hub, published, gguf, tmp_path):
    pull()
    pinned, newer = Path("models.lock").read_bytes(), hub.publish(REPO, {"M-Q4_K_M.gguf": gguf(5)})
    shutil.rmtree(tmp_path / "store")
    appliance("pull")
    assert "Only --update" in pull("--revision", newer, code=1).stderr
    assert stored().read_bytes() == published and Path("models.lock").read_bytes() == pinned
    said = pull("--update").stderr
    assert f"- {sha256(published)}" in said and f"+ {sha256(gguf(5))}" in said and lock()[NAME]["commit"] == newer


@pytest.mark.parametrize("fate", ["kept", "replaced", "deleted"])
def test_after_a_squashed_history_the_bytes_are_found_again_or_the_drift_is_explained(
    hub, published, gguf, tmp_path, fate
):
    pull()
    pinned = Path("models.lock").read_bytes()
    shutil.rmtree(tmp_path / "store")
    hub.commits.clear()
    hub.publish(
        REPO, {"kept": {"M-Q4_K_M.gguf": published}, "replaced": {"M-Q4_K_M.gguf": gguf(5)}, "deleted": {}}[fate]
    )
    said = appliance("pull", code=int(fate != "kept")).stderr
    assert fate == "kept" or (f"publisher has {fate} it" in said and "--update" in said)
    assert Path("models.lock").read_bytes() == pinned


def test_a_gated_repository_needs_the_token_which_goes_to_the_hubs_origin_only(hub, published, monkeypatch):
    hub.gated[REPO] = "hf_secret"
    assert "HF_TOKEN" in pull(code=1).stderr
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    pull()
    assert "Bearer hf_secret" in hub.tokens["hub"] and hub.tokens["cdn"] == {None}


def test_a_given_hash_is_checked_before_the_download_however_it_is_written(hub, published):
    assert "Nothing was fetched" in pull("--sha256", "0" * 64, code=1).stderr and not hub.downloads
    assert "64 hexadecimal" in pull("--sha256", "abc", code=2).stderr
    pull("--sha256", f"sha256:{sha256(published).upper()}")
    assert lock()[NAME]["files"][0]["sha256_from"] == "user"


def test_bytes_that_are_on_disk_already_are_not_downloaded_and_outlive_their_other_name(hub, published):
    Path("renamed.gguf").write_bytes(published)
    pull()
    Path("renamed.gguf").unlink()
    assert not hub.downloads and stored().read_bytes() == published


@pytest.mark.parametrize(("name", "cause"), [("../../M-Q4_K_M.gguf", "leave the store"), ("M-Q4_K_M.gguf", "web page")])
def test_what_a_publisher_should_not_have_uploaded_is_refused(hub, tmp_path, name, cause):
    hub.publish(REPO, {name: b"<html>Sorry</html>"})
    assert cause in pull(code=2).stderr
    assert not [path for path in tmp_path.rglob("*") if path.suffix in (".gguf", ".lock")]


def test_the_disk_is_checked_for_all_files_before_the_first_is_fetched(hub, published, tmp_path):
    huge = tmp_path / "sparse"
    with huge.open("wb") as file:
        file.truncate(shutil.disk_usage(tmp_path).free + 10**9)
    hub.blobs[hub.commits[REPO][next(iter(hub.commits[REPO]))]["M-Q8_0.gguf"]] = huge
    assert "are free" in pull("--quant", "q8_0", code=1).stderr and not hub.downloads


def test_a_write_that_fails_locks_nothing_and_the_next_pull_goes_on(hub, published):
    limited = subprocess.run(
        ["prlimit", "--fsize=100000", *COMMAND, "pull", f"{REPO}:q4_k_m"], capture_output=True, text=True
    )
    assert limited.returncode == 1 and "Check the disk" in limited.stderr and not Path("models.lock").exists()
    pull()
    assert hub.downloads[-1][1] == 100000


def test_users_extend_the_catalogue(hub, published):
    Path("catalogue.toml").write_text(f'[Mine]\nrepository = "{REPO}"\nfamily = "Gemma3"')
    appliance("pull", "mine", "--quant", "q8_0")
    assert lock()["mine:q8_0"]["family"] == ["gemma"]


def test_battle_fetches_nothing_before_jury_and_keys_are_checked(hub, published, server):
    quants = [{"model": f"{REPO}:{quant}"} for quant in ("q4_k_m", "q8_0")]
    appliance("battle", write_battle(quants), "--pull", code=2)
    appliance(
        "battle", write_battle([*quants, server.model("j", api_key_env="UNSET", role="judgeonly")]), "--pull", code=2
    )
    assert not hub.tokens["hub"]


@pytest.mark.parametrize(("answer", "code"), [(b"y\n", 0), (b"\n", 2)])
def test_on_a_terminal_battle_offers_to_pull(hub, published, tiny_field, answer, code):
    file = write_battle([*tiny_field[:2], {"model": f"{REPO}:q4_k_m"}], questions=["Why?"], speed={"runs": 0})
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    process = subprocess.Popen([*COMMAND, "battle", file], stdin=terminal, stderr=terminal, stdout=subprocess.DEVNULL)
    os.close(terminal)
    screen = b""
    with pytest.raises(OSError, match="Input/output"):  # the terminal's end of file
        while True:
            screen += os.read(keyboard, 65536)
    assert process.wait() == code and b"Download " in screen and Path("models.lock").exists() == (code == 0)


def test_a_puller_uses_only_the_lock_that_it_is_given_and_prints_nothing(hub, published, monkeypatch, tmp_path, capfd):
    hub.serve_this_process(monkeypatch, tmp_path)
    Path("models.lock").write_text("not a lock")
    puller = Puller([DownloadSpec(f"{REPO}:q4_k_m")], silent, lock=tmp_path / "other.lock")
    [model] = puller.pull().models
    assert model.paths[0].read_bytes() == published and list(read_lock(tmp_path / "other.lock")) == [NAME]
    assert Path("models.lock").read_text() == "not a lock" and capfd.readouterr() == ("", "")


def test_the_command_tells_of_a_rate_limit_and_the_library_stays_silent(hub, published):
    hub.api_tricks = [lambda exchange: exchange.send(429)]
    assert "asks for a pause (HTTP 429)" in pull().stderr
    hub.api_tricks = [lambda exchange: exchange.send(429)]
    script = f"from appliance.store.hub import list_repository; list_repository({REPO!r})"
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert not hub.api_tricks and not finished.stdout + finished.stderr
