"""A label is checked against the tensors, and a draft head is told from a model by its header."""

import json
import shutil
import struct
from pathlib import Path

import pytest
from gguf import GGMLQuantizationType as T

from appliance.cli.store_commands import verify
from appliance.core.errors import ApplianceError, InputError
from appliance.core.progress import silent
from appliance.gguf import quantizer
from appliance.gguf.header import Header, Tensor, read_header
from appliance.gguf.identity import companion_kind
from appliance.gguf.labels import false_label
from appliance.store.offers import offers_of
from appliance.store.pull import DownloadSpec, Puller
from tests.support.hub import run
from tests.support.shapes import attention, ends, feed_forward, next_token_layer, norms, write

QUANTS = ["q2_k", "q3_k_s", "q3_k_m", "q3_k_l", "q4_k_s", "q4_k_m", "q5_k_s", "q5_k_m", "q6_k", "q8_0", "f16"]
OTHERS = ["iq4_xs", "iq4_nl", "q4_0", "q4_1", "q5_0", "q5_1", "bf16"]
FALSE = "The label Q8_0 is false: the file is really Q2_K."


def small(path, width=256, architecture="llama", layers=8, settings=None, tensors=None, first=0):
    block = norms(width, "attn_norm", "ffn_norm") | feed_forward(width, 512, T.F16, T.F16)
    block |= dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (T.F16, width, width))
    settings = attention(first + layers, width, 4, 4, width // 4) | {"feed_forward_length": 512} | (settings or {})
    tensors = ends(width, 320, T.F16, T.F16) if tensors is None else tensors
    return write(Path(path), architecture, settings, tensors, [{}] * first + [block] * layers, vocabulary=320)


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    """By llama.cpp itself. Rows of 288 are no multiple of 256, and fall back to other types."""
    folder, files = tmp_path_factory.mktemp("quants"), {}
    for width in (256, 288):
        source = small(folder / f"source-{width}.gguf", width)
        for quant in QUANTS + OTHERS:
            files[width, quant] = folder / f"{width}-{quant}.gguf"
            assert quantizer._main(str(source), str(files[width, quant]), quant, "") == 0
    return files


@pytest.fixture
def here(hub, monkeypatch, tmp_path):
    return hub.serve_this_process(monkeypatch, tmp_path)


def stating(path, file_type):
    """The file's bytes with another `general.file_type`."""
    before, key, after = path.read_bytes().partition(b"general.file_type")
    return before + key + after[:4] + struct.pack("<I", file_type) + after[8:]


def test_no_quant_of_llama_cpp_is_accused_even_with_wrong_metadata(quantized):
    for (_, quant), path in quantized.items():
        header = read_header(path)
        assert false_label([header], quant) is None and false_label([header], f"i1-{quant}") is None
        header.metadata["general.file_type"] = 7
        assert false_label([header], quant) is None


def test_every_quant_is_found_out_under_each_larger_label(quantized):
    for rank, quant in enumerate(QUANTS):
        for label in QUANTS[rank + 1 :]:
            assert false_label([read_header(quantized[256, quant])], label).true_label == quant, label


@pytest.mark.parametrize("width", [256, 288])
@pytest.mark.parametrize(
    ("quant", "label"),
    [
        *[("q2_k", label) for label in ("q8_0", "q4_k_m", "q4_0", "iq4_xs", "ud-q6_k_xl", "q6_k_p", "fp16")],
        *[("q4_k_m", label) for label in ("q5_0", "q5_k_m", "q2_k")],
        *[("q3_k_m", "q4_k_m"), ("q4_0", "q4_k_m"), ("q8_0", "q4_k_m"), ("f16", "bf16"), ("f16", "ud-q4_k_xl")],
    ],
)
def test_edited_metadata_clears_no_file(quantized, width, quant, label):
    Path("x.gguf").write_bytes(stating(quantized[width, quant], 7))
    assert false_label([read_header(Path("x.gguf"))], label).true_label == quant


def mix(row, name="ffn_up", **shares):
    """A header whose layers have these types, in these percentages. A number stands for a type that only a fork has."""
    kinds = [int(kind[1:]) if kind[0] == "_" else T[kind] for kind in shares]
    names = [f"blk.0.{'attn_q' if number else name}.weight" for number in range(len(kinds))]
    return Header(
        {}, [Tensor(n, (row, size), k, 0) for n, k, size in zip(names, kinds, shares.values(), strict=True)], 0
    )


@pytest.mark.parametrize(
    ("label", "header"),
    [
        ("ud-q4_k_xl", mix(4096, Q4_K=50, IQ4_XS=20, Q5_K=15, Q6_K=15)),
        ("ud-q4_k_xl", mix(2816, Q4_0=100)),
        ("ud-q8_k_xl", mix(1024, Q8_0=55, BF16=45)),
        ("ud-iq4_xs", mix(2048, IQ3_S=62, IQ4_XS=33, Q8_0=5)),
        ("ud-tq1_0", mix(7168, IQ1_S=80, IQ2_XXS=15, Q4_K=5)),
        ("iq4_xs", mix(2048, IQ3_S=62, IQ4_XS=33, Q8_0=5)),
        ("q4_k_m", mix(5120, Q4_K=70, Q8_0=30)),
        ("q4_k_m", mix(5120, Q4_K=100)),
        ("q2_k", mix(4096, Q3_K=91, Q2_K=9)),
        ("q3_k_xl", mix(4096, Q3_K=63, Q5_K=37)),
        ("iq4_kss", mix(4096, _146=95, Q8_0=5)),
        ("f16", mix(2880, "ffn_up_exps", MXFP4=97, F16=3)),
        ("q8_0", mix(2880, "ffn_up_exps", MXFP4=97, Q8_0=3)),
        ("q2_k", mix(2880, "ffn_up_exps", MXFP4=97, Q4_0=3)),
        ("latest", mix(4096, Q2_K=100)),
    ],
)
def test_uneven_mixes_are_not_accused(label, header):
    assert false_label([header], label) is None


def test_a_layer_that_only_predicts_further_tokens_may_have_any_type():
    header = mix(1024, Q8_0=95)
    header.tensors.extend(Tensor(f"blk.1.{name}.weight", (1024, 3), T.Q4_0, 0) for name in ("ffn_up", "nextn.eh_proj"))
    assert false_label([header], "q8_0") is None


def test_neither_mxfp4_experts_nor_a_forks_types_hide_a_false_label():
    assert false_label([mix(2880, "ffn_up_exps", MXFP4=97, Q4_0=3)], "q8_0").true_label == "mxfp4"
    assert (
        false_label([mix(4096, _146=100)], "q8_0").sentence == "The label Q8_0 is false. Its layers are 100% type 146."
    )


def test_real_models_bear_out_their_labels_and_are_no_companions(real_models, real_shapes):
    for name, path in (real_models | real_shapes).items():
        assert false_label([read_header(path)], name) is None and companion_kind([read_header(path)]) is None


def test_a_false_label_is_the_first_thing_that_each_command_says(here, quantized):
    Path("x-Q8_0.gguf").write_bytes(stating(quantized[256, "q2_k"], 7))
    here.publish("liar/m", {"M-Q8_0.gguf": Path("x-Q8_0.gguf"), "M-Q4_0.gguf": quantized[256, "q4_0"]})
    for command in ("inspect x-Q8_0.gguf", "add x-Q8_0.gguf", "list", "verify", "pull liar/m:q8_0", "fit liar/m"):
        assert FALSE in run(*command.split()).splitlines()[0], command
    assert [row["false_label"]["true_label"] for row in json.loads(run("list", "--json"))["models"]] == ["q2_k"] * 2
    assert "false" not in run("pull", "liar/m:q4_0")


def test_a_lock_name_is_held_to_its_label_and_a_file_without_one_is_named_by_its_tensors(quantized):
    Path("x.gguf").write_bytes(stating(quantized[256, "q2_k"], 7))
    assert json.loads(run("add", "x.gguf", "--json"))["models"][0]["name"] == "x:q2_k"
    assert FALSE in run("add", "x.gguf", "--name", "y:q8_0")
    assert FALSE in run("verify", "y:q8_0") and FALSE in run("inspect", "y:q8_0")


@pytest.mark.parametrize(("published", "label"), [("q2_k", "Q8_0"), ("q4_k_m", "UD-Q4_K_XL")])
def test_a_published_file_under_another_label_does_not_pass(here, quantized, capsys, published, label):
    here.publish("a/b", {f"M-{published}.gguf": quantized[256, published], "M-Q8_0.gguf": quantized[256, "q8_0"]})
    shutil.copy(quantized[256, published], f"M-{label}.gguf")
    with pytest.raises(ApplianceError, match="Rename"):
        verify.main([f"M-{label}.gguf", "--repo", "a/b"], standalone_mode=False)
    first, second, _ = capsys.readouterr().out.splitlines()
    assert f"{label} is false: the file is really {published.upper()}" in first and second.startswith("MISLABELLED")


def test_a_file_that_was_renamed_to_the_truth_passes(here, quantized):
    here.publish("a/b", {"M-Q8_0.gguf": quantized[256, "q2_k"]})
    assert run("verify", shutil.copy(quantized[256, "q2_k"], "M-Q2_K.gguf"), "--repo", "a/b").startswith("OK")


HEADS = {
    "its architecture": {"architecture": "eagle3"},
    "its target's layers": {"architecture": "new", "settings": {"target_layers": [2, 12, 21]}},
    "its projection": {"tensors": ends(256, 320, T.F16, T.F16) | {"fc": (T.F16, 768, 256)}},
    "borrowed embeddings": {"tensors": norms(256, "output_norm")},
    "only the last layer": {"first": 8, "settings": {"nextn_predict_layers": 1}},
}


@pytest.mark.parametrize("sign", HEADS)
def test_a_draft_head_of_any_name_is_no_quant(here, tmp_path, sign):
    repository, head = f"a/{list(HEADS).index(sign)}", small("fast-M-F16.gguf", layers=1, **HEADS[sign])
    model = small("M-F16.gguf", tensors=ends(256, 320, T.F16, T.F16) | next_token_layer(256, T.F16))
    here.publish(repository, {"fast-M-Q8_0.gguf": head, head.name: head, model.name: model})
    with pytest.raises(InputError, match=r"no q8_0 file\. It has: f16\. fast-M-Q8_0\.gguf is a draft head"):
        run("pull", repository, "--quant", "q8_0")
    assert Path(json.loads(run("pull", f"{repository}:f16", "--json"))["models"][0]["paths"][0]).name == model.name
    assert [offer.file for offer in offers_of(repository, offline=False)] == [model.name]


def test_a_draft_head_that_is_named_like_its_model_is_not_kept_unless_it_is_asked_for_by_file(here, tmp_path):
    here.publish("a/b", {"M-F16.gguf": small("../head.gguf", architecture="dflash"), "M-BF16.gguf": small("../m.gguf")})
    with pytest.raises(InputError, match="draft head"):
        run("pull", "a/b:f16")
    assert not Path("models.lock").exists() and not list(tmp_path.glob("store/**/*.gguf"))
    assert run("pull", "a/b", "--file", "M-F16.gguf").startswith("a/b:f16 is a draft head, not a model.")


def test_a_refused_draft_head_is_not_deleted_while_the_pullers_own_lock_pins_it(here, tmp_path):
    here.publish("a/b", {"M-F16.gguf": small("../head.gguf", architecture="dflash")})
    run("pull", "a/b:head", "--file", "M-F16.gguf")
    puller = Puller([DownloadSpec("a/b:f16")], silent, lock=Path("models.lock").rename("other.lock"))
    with pytest.raises(InputError, match="draft head"):
        puller.pull()
    assert list(tmp_path.glob("store/models/*/M-F16.gguf"))


def test_add_leaves_draft_heads_out(here, tmp_path):
    (folder := tmp_path / "home/.lmstudio/models/pub/M-GGUF").mkdir(parents=True)
    head, _ = small(folder / "fast-F16.gguf", architecture="eagle3"), small(folder / "M-F16.gguf")
    found = json.loads(run("add", "--scan", "--json"))
    assert "pub/m-gguf:f16" in [row["name"] for row in found["models"]] and "draft head" in found["skipped"][0]
    with pytest.raises(InputError, match="draft head"):
        run("add", head)
