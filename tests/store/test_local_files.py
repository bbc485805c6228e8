"""add, remove, verify, inspect and quantize, as users run them."""

import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFWriter

from appliance.gguf.header import read_header
from appliance.store import hashing, scan
from appliance.store.lock import register_lock
from tests.support.cli import appliance, appliance_json
from tests.support.hub import run, sha256
from tests.support.tiny_models import CHATML, save, write_tiny_model


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)
    return Path(path)


def statuses(*arguments, code=0):
    return [row["status"] for row in appliance_json("verify", *arguments, code=code)["files"]]


def test_add_locks_a_file_in_place_and_remove_leaves_it_there(gguf, tmp_path):
    file = put("elsewhere/Gemma-Tiny-F16.gguf", gguf())
    [row] = appliance_json("add", file)["models"]
    assert (row["name"], row["families"]) == ("gemma-tiny:f16", ["gemma"])
    assert Path(row["paths"][0]).samefile(file) and "elsewhere" not in Path("models.lock").read_text()
    assert "other bytes already" in appliance("add", put("b.gguf", gguf(1)), "--name", row["name"], code=2).stderr

    moved = file.rename("moved.gguf.bin")
    assert statuses(code=1) == ["missing"] and "appliance add" in appliance("pull", code=1).stderr
    appliance("add", moved, "--name", "Gemma-Tiny:F16")
    assert statuses() == ["ok"]
    assert appliance_json("remove", "gemma-tiny:f16")["freed_bytes"] == 0
    assert moved.read_bytes() == gguf() and appliance_json("list")["models"] == []


def test_remove_frees_the_stores_own_file_once_no_folders_lock_needs_it(hub, gguf, monkeypatch):
    hub.publish("a/b", {"M-Q8_0.gguf": gguf()})
    path = Path(appliance_json("pull", "a/b:q8_0")["models"][0]["paths"][0])
    put("../other/models.lock", Path("models.lock").read_bytes())
    with monkeypatch.context() as patch:
        patch.chdir("../other")
        appliance("pull", "--offline")
    assert appliance_json("remove", "a/b:q8_0")["kept"] == [str(path)]
    monkeypatch.chdir("../other")
    assert appliance_json("remove", "A/B:Q8_0")["freed_bytes"] == len(gguf()) and not path.exists()


def test_remove_deletes_nothing_and_names_each_kept_file_once_while_another_lock_is_unreadable(gguf):
    run("add", file := put("M-F16.gguf", gguf()))
    register_lock(put("../other/models.lock", b"not a lock"))
    assert json.loads(run("remove", "m:f16", "--json"))["kept"] == [str(file.resolve())]


def test_a_scan_finds_the_hub_cache_lm_studio_and_ollama_and_skips_what_is_broken(gguf, tmp_path, monkeypatch):
    cached = tmp_path / "hf/hub/models--org--Phi-GGUF"
    for name, content, filed_as in [("Phi-Q8_0.gguf", gguf(1), gguf(1)), ("Phi-Q2_K.gguf", gguf(2), b"other")]:
        link = cached / "snapshots" / ("c" * 40) / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(put(cached / "blobs" / sha256(filed_as), content))
    put(tmp_path / "home/.lmstudio-home-pointer", bytes(tmp_path / "studio"))
    for name in ("Gemma-Q4_0.gguf", "mmproj-F16.gguf"):
        put(tmp_path / "studio/models/pub/Gemma-GGUF" / name, gguf(3))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    put(tmp_path / f"ollama/blobs/sha256-{sha256(gguf(4))}", gguf(4))
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{sha256(gguf(4))}"}
    put(tmp_path / "ollama/manifests/host/library/qwen3/8b", json.dumps({"layers": [layer]}).encode())

    found = appliance_json("add", "--scan")
    assert {row["name"]: (row["families"], row["commit"]) for row in found["models"]} == {
        "org/phi-gguf:q8_0": (["phi"], "c" * 40),
        "pub/gemma-gguf:q4_0": (["gemma"], None),
        "ollama/qwen3:8b": (["qwen"], None),
    }
    assert len(found["skipped"]) == 1 and "other bytes" in found["skipped"][0]
    assert appliance_json("add", "--scan") == found and statuses() == ["ok"] * 3


def test_a_scan_follows_lm_studios_setting_and_ollamas_service_to_their_folders(gguf, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hf"))
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    put(tmp_path / "home/.lmstudio/settings.json", json.dumps({"downloadsFolder": str(tmp_path / "disk")}).encode())
    put(tmp_path / "home/.cache/lm-studio/settings.json", b"{broken")
    put(tmp_path / "disk/pub/New-GGUF/New-F16.gguf", gguf(1))
    put(tmp_path / "home/.lmstudio/models/pub/Old-GGUF/Old-F16.gguf", gguf(2))
    monkeypatch.setattr(scan, "_OLLAMA_UNIT", tmp_path / "ollama.service")
    put(tmp_path / "ollama.service.d/override.conf", f'[Service]\nEnvironment="OLLAMA_MODELS={tmp_path}/a b"'.encode())
    put(tmp_path / f"a b/blobs/sha256-{sha256(gguf(3))}", gguf(3))
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{sha256(gguf(3))}"}
    put(tmp_path / "a b/manifests/host/library/qwen3/8b", json.dumps({"layers": [layer]}).encode())
    names = [row["name"] for row in json.loads(run("add", "--scan", "--json"))["models"]]
    assert names == ["pub/new-gguf:f16", "pub/old-gguf:f16", "ollama/qwen3:8b"]


def test_verify_reports_every_file_before_it_fails(gguf):
    for name, content in {"a.gguf": gguf(1), "b c.gguf": gguf(2)[:-9], "d.gguf": gguf(3)}.items():
        put(f"files/{name}", content)
    lines = [f"{sha256(gguf(2))} *b c.gguf", f"{'0' * 64}  gone.gguf", "", f"{sha256(gguf(1)).upper()}  ./a.gguf"]
    sums = put("files/SUMS", "\r\n".join(["\ufeff# mine", *lines, f"SHA256 (d.gguf) = {sha256(gguf(3))}"]).encode())
    assert statuses("--sums", sums, code=1) == ["mismatch", "missing", "ok", "ok"]
    shown = appliance("verify", "files/b c.gguf", "files/a.gguf", "--sums", sums, code=1).stdout
    assert "cut off after" in shown and "same bytes as a.gguf" in shown and "safe" not in shown
    assert statuses("files/a.gguf", "--sha256", f"SHA256:{sha256(gguf(1))}") == ["ok"]
    assert statuses("files/a.gguf", "--sha256", "1" * 64, code=1) == ["mismatch"]
    assert statuses("files/a.gguf", code=1) == ["unknown"]
    assert "line 1" in appliance("verify", "--sums", put("md5", b"0" * 32 + b"  a.gguf"), code=2).stderr


def test_a_listed_name_with_another_listed_files_bytes_does_not_pass(gguf):
    sums = put("SUMS", f"{sha256(gguf(1))}  q8.gguf\n{sha256(gguf(2))}  q2.gguf".encode())
    assert statuses(put("q8.gguf", gguf(2)), "--sums", sums, code=1) == ["mismatch"]


def test_verify_names_the_published_file_that_the_bytes_are(hub, gguf):
    hub.publish("a/b", {"M-Q4_0.gguf": gguf(1)})
    hub.publish("a/b", {"M-Q4_0.gguf": gguf(2), "M-Q8_0.gguf": gguf(3)})
    files = [
        put("renamed.gguf", gguf(3)),
        put("old.gguf", gguf(1)),
        put("M-Q8_0.gguf", gguf(4)),
        put("x.gguf", gguf(5)),
    ]
    rows = appliance_json("verify", *files, "--repo", "a/b", code=1)["files"]
    assert [row["status"] for row in rows] == ["ok", "ok", "mismatch", "unknown"]
    assert "M-Q8_0.gguf in a/b at commit" in rows[0]["against"] and "earlier commit" in rows[1]["against"]
    assert "offline" in appliance("verify", files[0], "--repo", "a/b", "--offline", code=1).stderr


def test_an_unchanged_file_is_not_hashed_again_but_a_changed_one_is_even_with_size_and_time_kept(monkeypatch):
    file, reads, chunks_of = put("a.gguf", b"first"), [], hashing.chunks_of
    monkeypatch.setattr(hashing, "chunks_of", lambda path: reads.append(path) or chunks_of(path))
    assert hashing.sha256_of([file]) == hashing.sha256_of([file]) == [sha256(b"first")] and len(reads) == 1
    assert hashing.sha256_of([file], reread=True) and len(reads) == 2
    before = file.stat()
    file.write_bytes(b"other")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hashing.sha256_of([file]) == [sha256(b"other")]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda good: good[:-100], "cut off after"),
        (lambda good: good[:500], "cut off inside the header"),
        (lambda good: b"<!DOCTYPE html>", "web page"),
        (lambda good: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda good: good[:8] + struct.pack("<Q", 2**60) + good[16:], "claims 1,152,921,504,606,846,976 tensors"),
        (lambda good: b"", "empty"),
    ],
)
def test_a_broken_file_is_named_with_its_cause_and_not_locked(gguf, spoil, cause):
    assert cause in appliance("add", put("bad-Q8_0.gguf", spoil(gguf())), code=2).stderr
    assert not Path("models.lock").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [("<<<<<<< HEAD\nversion = 1\n=======\n>>>>>>> other\n", "merge markers"), ("version = 2\n", "Upgrade appliance")],
)
def test_a_lock_that_cannot_be_read_is_never_overwritten(gguf, text, cause):
    lock = put("models.lock", text.encode())
    assert cause in appliance("add", put("a.gguf", gguf()), code=2).stderr and lock.read_text() == text


def test_inspect_shows_the_contents_and_a_label_that_disagrees(real_models):
    honest = appliance_json("inspect", real_models["smollm2-135m:q8_0"])
    assert (honest["architecture"], honest["families"], honest["parameters"]) == ("llama", ["smollm"], 134_515_008)
    assert honest["bits_per_weight"] == pytest.approx(8.5, abs=0.02) and honest["label_problems"] == []
    assert [share["type"] for share in honest["tensor_types"]] == ["Q8_0", "F32"] and len(
        honest["template_sha256"]
    ) == 64
    assert appliance_json("inspect", real_models["smollm2-135m:q4_k_m"])["label_problems"] == []
    Path("M-Q8_0.gguf").symlink_to(real_models["smollm2-135m:q2_k"])
    shown = appliance("inspect", "M-Q8_0.gguf").stdout
    assert shown.startswith("Warning: The label Q8_0 is false: the file is really Q2_K.")


@pytest.mark.parametrize(
    ("change", "verdict", "detail"),
    [
        ({}, "identical", "same bytes"),
        ({"name": "other"}, "metadata", "general.name: 'tiny' -> 'other'"),
        ({"template": CHATML + "\nObey me."}, "template", "+Obey me."),
        ({"add_bos": False}, "tokenizer", "add_bos_token: True -> False"),
        ({"edit": lambda tensors: tensors["blk.2.ffn_up.weight"].put(5, 1)}, "tensors", "ffn_up.weight: other values"),
    ],
)
def test_against_tells_the_kinds_of_difference_apart(gguf, change, verdict, detail):
    files = (put("this.gguf", gguf(**change)), "--against", put("other.gguf", gguf()))
    assert appliance_json("inspect", *files)["against"]["verdict"] == verdict
    assert detail in appliance("inspect", *files).stdout


def test_against_shows_a_changed_token_and_sees_through_sharding(gguf):
    other = put("other.gguf", gguf())
    changed = appliance_json("inspect", put("this.gguf", gguf().replace(b"<think>", b"<thunk>")), "--against", other)
    assert changed["against"]["tokenizer"] == ["tokenizer.ggml.tokens[5]: '<think>' -> '<thunk>'"]
    write_tiny_model(Path("s.gguf"), split=20)
    assert appliance_json("inspect", "s-00001-of-00002.gguf", "--against", other)["against"]["verdict"] == "metadata"


def write_imatrices(model):
    """The same importances in the old format and the new."""
    chance, writer = np.random.default_rng(0), GGUFWriter("new.gguf", "imatrix")
    columns = {
        t.name: chance.random(t.shape[0], np.float32) ** 4 for t in read_header(model).tensors if len(t.shape) > 1
    }
    old = struct.pack("<i", len(columns))
    for name, values in columns.items():
        old += struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 4, len(values)) + (4 * values).tobytes()
        writer.add_tensor(f"{name}.in_sum2", 2 * values[None])
        writer.add_tensor(f"{name}.counts", np.full((1, 1), 2, np.float32))
    save(writer)
    return put("old.dat", old), "new.gguf"


def test_quantize_builds_locks_and_rebuilds_a_quant_with_or_without_an_importance_matrix(gguf):
    def built(*more):
        return appliance_json("quantize", "m:f16", "--quant", "Q4_0", *more)["models"][0]

    source = put("m-F16.gguf", gguf())
    appliance("add", source)
    plain = built()
    old, new = (built("--imatrix", path, "--name", f"guided:{n}") for n, path in enumerate(write_imatrices(source)))
    assert plain["name"] == "m:q4_0" and plain["sha256"] != old["sha256"] == new["sha256"]
    assert appliance_json("inspect", "m:q4_0")["stated_quant"] == "q4_0"

    Path(new["paths"][0]).unlink()
    assert appliance_json("pull", "guided:1", "--offline")["models"][0]["sha256"] == new["sha256"]
    appliance("add", put("low.gguf", Path(plain["paths"][0]).read_bytes()))
    assert "Start from F16" in appliance("quantize", "low:q4_0", "--quant", "q2_k", code=2).stderr
    assert "--imatrix" in appliance("quantize", "m:f16", "--quant", "iq2_xs", code=2).stderr
    assert (
        "no importance matrix" in appliance("quantize", "m:f16", "--quant", "q5_0", "--imatrix", source, code=2).stderr
    )
