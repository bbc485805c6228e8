from contextlib import suppress

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.errors import InputError
from appliance.gguf.contents import contents_of
from appliance.gguf.header import array_bytes, array_values, read_header
from appliance.gguf.quants import files_of_quant, quant_of
from appliance.store.catalogue import catalogue
from tests.support.tiny_models import write_tiny_model

QUANTS = "Q2_K Q2_K_S Q3_K_L Q4_0 Q4_0_4_8 Q4_K_S Q4_K_M Q6_K Q6_K_L Q8_0"
QUANTS += " IQ4_XS IQ2_XXS IQ4_NL UD-Q4_K_M UD-Q4_K_XL F16 BF16 MXFP4"
QUANTS += " Q6_K_P Q8_K_P IQ4_K IQ4_KS IQ4_KSS IQ4_KS_R4 IQ2_KT IQ1_BN TQ1_0 Q4_K_HIFI MXFP4_MOE MXFP4_MOE_BF16"
PATTERNS = ["{m}-{q}.gguf", "Org_{m}-{q}.gguf", "{m}.{q}.gguf", "{m}_{q}-it.gguf", "{q}/{m}-{q}.gguf", "{q}/{m}.gguf"]
DECOYS = [
    "mmproj-{m}-{q}.gguf",
    "mtp-{m}-{q}.gguf",
    "MTP/{m}-{q}.gguf",
    "{m}-DFlash-{q}.gguf",
    "eagle3-{m}-{q}.gguf",
    "{m}-{q}.gguf.md5",
    "imatrix-{q}.gguf",
]


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("header") / "good.gguf")


def test_the_header_is_what_the_reference_reader_finds(good):
    ours, theirs = read_header(good), gguf.GGUFReader(good)
    assert [(t.name, list(t.shape), ours.data_start + t.offset) for t in ours.tensors] == [
        (t.name, t.shape.tolist(), t.data_offset) for t in theirs.tensors
    ]
    tokens = array_values(array_bytes(good, ours.metadata["tokenizer.ggml.tokens"]))
    assert tokens == theirs.fields["tokenizer.ggml.tokens"].contents()


@given(st.data())
def test_any_cut_is_noticed(good, data):
    content, path = good.read_bytes(), good.with_name("cut.gguf")
    path.write_bytes(content[: data.draw(st.integers(0, 9000) | st.integers(0, len(content) - 1))])
    with pytest.raises(InputError):
        read_header(path)


@given(st.lists(st.tuples(st.integers(0, 9000), st.binary(min_size=1, max_size=8)), min_size=1, max_size=4))
def test_damage_anywhere_in_a_header_gives_a_description_or_a_message(good, damage):
    content, path = bytearray(good.read_bytes()), good.with_name("damaged.gguf")
    for position, noise in damage:
        content[position : position + len(noise)] = noise
    path.write_bytes(content)
    with suppress(InputError):
        assert contents_of("damaged", [path], (), None).size_bytes == len(content)


@given(
    st.sampled_from(["Qwen3.8-27B", "gemma-4-31B", "qwq-32b", "Meta-Llama-3.1-8B-Instruct", "Q1-Model"]),
    st.sampled_from(PATTERNS),
    st.lists(st.sampled_from(QUANTS.split()), min_size=1, unique=True),
    st.sampled_from([str, str.lower]),
    st.integers(1, 3),
)
def test_a_quant_finds_exactly_its_own_files(model, pattern, quants, case, shards):
    def files(quant):
        name = case(pattern.format(m=model, q=quant))
        return (
            [name]
            if shards == 1
            else [name.replace(".gguf", f"-{n:05}-of-{shards:05}.gguf") for n in range(1, shards + 1)]
        )

    if pattern == "{q}/{m}.gguf" and model == "Q1-Model":
        return  # the file's own name comes first
    names = [name for quant in quants for name in files(quant)]
    names += [decoy.format(m=model, q=quant) for quant in QUANTS.split() for decoy in DECOYS]
    for quant in QUANTS.split():
        if quant in quants:
            assert files_of_quant(names, quant.lower(), "r") == files(quant)
        else:
            with pytest.raises(InputError, match="has no"):
                files_of_quant(names, quant.lower(), "r")


def test_importance_matrix_quants_answer_to_their_plain_name():
    assert quant_of("M.i1-Q4_K_M.gguf") == "i1-q4_k_m"
    assert files_of_quant(["M.i1-Q4_K_M.gguf", "M.imatrix.gguf"], "q4_k_m", "r") == ["M.i1-Q4_K_M.gguf"]
    assert files_of_quant(["M-Q4_K_M-imatrix.gguf"], "q4_k_m", "r") == ["M-Q4_K_M-imatrix.gguf"]


@pytest.mark.parametrize("word", ["it", "imat", "imatrix", "v2", "128k", "instruct", "00001"])
def test_a_word_after_a_label_is_no_part_of_it(word):
    assert quant_of(f"M_Q4_K_M_{word}.gguf") == "q4_k_m"


def test_a_model_whose_own_name_has_a_drafts_word_is_found():
    assert files_of_quant(["M-DSpark-Q4_0.gguf", "mmproj-Q4_0.gguf"], "q4_0", "r") == ["M-DSpark-Q4_0.gguf"]


def test_every_alias_has_a_family():
    assert catalogue()["qwen-27b"].repository == "bartowski/Qwen3.8-27B-GGUF"
    assert all(source.families for source in catalogue().values())
