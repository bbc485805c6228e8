import shutil
from pathlib import Path

import numpy as np
import pytest
from llama_cpp import Llama
from scipy.special import log_softmax

from appliance.core.calls import Scored
from appliance.evals.fidelity.result import FEWEST_TEXTS, FidelityRow, pooled
from tests.support.cli import appliance, appliance_json, write_battle
from tests.support.tiny_models import write_tiny_model

TEXT = (
    "The tide rises twice a day because the Moon pulls on the oceans. Sailors have long kept tables of it, since a "
    "harbour that is deep at noon may be mud by evening. When Sun and Moon stand in line, their pulls add up, and the "
    "water climbs higher than usual. A week later they pull at right angles, and the sea hardly seems to move. "
)


def log_probabilities(path):
    llama = Llama(str(path), logits_all=True, flash_attn=True, verbose=False)
    tokens = llama.tokenize(TEXT.strip().encode())
    llama.eval(tokens[:-1])
    return log_softmax(llama.scores[: len(tokens) - 1].astype(float), axis=1), tokens[1:]


def test_the_figures_agree_with_an_exact_computation_over_the_whole_vocabulary(real_store, real_models):
    Path("text.txt").write_text(TEXT)
    names = ("smollm2-135m:f16", "smollm2-135m:q4_k_m")
    [row] = appliance_json("fidelity", "--reference", *names, "--text", "text.txt")["fidelity"]
    (p, targets), (q, _) = (log_probabilities(real_models[name]) for name in names)
    assert not row["framed"] and row["reference_perplexity"] == pytest.approx(
        np.exp(-p[range(len(targets)), targets].mean()), rel=0.01
    )
    assert row["kld"] == pytest.approx((np.exp(p) * (p - q)).sum(axis=1).mean(), rel=0.01)
    assert row["top1_agreement"] == pytest.approx((p.argmax(axis=1) == q.argmax(axis=1)).mean(), abs=0.02)
    assert row["perplexity_ratio"] == pytest.approx(np.exp((p - q)[range(len(targets)), targets].mean()), rel=0.01)


def test_a_file_against_itself_is_0_coarser_quants_stray_further_and_a_reference_is_reused(tiny_field):
    def noisy(name, scale):
        def edit(tensors):
            tensors["output.weight"] += np.random.default_rng(1).normal(0, scale, (264, 64)).astype(np.float16)

        return write_tiny_model(Path(name), edit=edit)

    files = ("llama.gguf", noisy("near.gguf", 0.01), noisy("far.gguf", 0.05))
    first, again = (appliance_json("fidelity", "--reference", "llama.gguf", *files) for _ in range(2))
    same, near, far = first["fidelity"]
    assert (same["model"], same["kld"], same["top1_agreement"], same["perplexity_ratio"]) == ("llama", 0, 1, 1)
    assert 0 < near["kld_interval"][0] < near["kld_interval"][1] < far["kld_interval"][0] < far["kld"] < far["kld_p99"]
    assert again["fidelity"] == first["fidelity"]
    assert first["model_loads"].keys() - again["model_loads"].keys() == {"llama (reference)"}


def test_files_with_different_vocabularies_are_refused_with_the_reason(gguf, tiny_field):
    Path("other.gguf").write_bytes(gguf().replace(b"<think>", b"<thunk>"))
    assert "another vocabulary" in appliance("fidelity", "--reference", "llama.gguf", "other.gguf", code=2).stderr
    file = write_battle(tiny_field, fidelity={"reference": "other.gguf"})
    assert "`fidelity.reference`" in appliance("battle", file, code=2).stderr and not Path("runs").exists()


def test_a_battle_of_quants_measures_them_against_the_most_precise_at_no_extra_load(tiny_field):
    appliance("add", "llama.gguf")
    for quant in ("q8_0", "q4_0"):
        appliance("quantize", "llama:f16", "--quant", quant)
    models = [
        *({"model": f"llama:{quant}"} for quant in ("q4_0", "f16", "q8_0")),
        {**tiny_field[1], "role": "judgeonly"},
    ]
    result = appliance_json("battle", write_battle(models, questions=["Why?", "How?"], fidelity={"max_kld": 0.001}))
    assert [(row["model"], row["reference"]) for row in result["fidelity"]] == [
        ("llama:q8_0", "llama:f16"),
        ("llama:q4_0", "llama:f16"),
    ]
    advice = result["recommendation"]
    assert (advice["model"], advice["provisional"]) == ("llama:q8_0", True) and "q8_0.gguf -c 4096" in advice["command"]
    assert max(result["model_loads"].values()) <= 3


def test_text_that_the_reference_makes_nothing_of_is_framed_as_a_reply_and_two_pieces_give_no_interval(tiny_field):
    Path("text.txt").write_text(TEXT * 9)
    other = write_tiny_model(Path("other.gguf"), seed=5)
    shown = appliance("fidelity", "--reference", "llama.gguf", other, "--text", "text.txt", "--out", "run").stdout
    [row] = appliance_json("report", "run")["fidelity"]
    assert row["framed"] and row["reference_perplexity"] > 100 and (row["texts"], row["kld_interval"]) == (2, None)
    assert f"own perplexity is {row['reference_perplexity']:.1f}" in shown and "framed" in shown and "±" not in shown


def test_a_reference_or_a_sole_file_that_computes_nan_fails_the_run(tiny_field):
    write_tiny_model(Path("nan.gguf"), edit=lambda tensors: tensors["output_norm.weight"].fill(np.nan))
    Path("text.txt").write_text("Tides.")
    for files in (["nan.gguf", "llama.gguf"], ["llama.gguf", "nan.gguf", "--text", "text.txt"]):
        assert "computes NaN" in appliance("fidelity", "--reference", *files, code=1).stderr


def test_a_reference_that_another_device_computed_is_measured_again(tiny_field, simulate):
    Path("text.txt").write_text("Tides.")
    loads = []
    for cards in ([], [4000], [4000]):
        simulate(*cards)
        result = appliance_json("fidelity", "--reference", "llama.gguf", "llama.gguf", "--text", "text.txt")
        loads.append(result["model_loads"].get("llama (reference)", 0))
    assert loads == [1, 1, 0]


def test_the_interval_holds_for_few_texts_whose_divergences_are_skewed():
    random, held = np.random.default_rng(0), 0
    for _ in range(1000):
        means = random.lognormal(-0.125, 0.5, FEWEST_TEXTS)  # their expectation is 1
        texts = {n: Scored(50, 0, 0, mean * random.exponential(size=50)) for n, mean in enumerate(means)}
        low, high = pooled(FidelityRow("m", "r", None, False), texts, texts).kld_interval
        held += 0 < low < 1 < high
    assert held >= 920


def test_a_false_label_is_the_first_thing_said_and_the_chart_has_the_true_one(tiny_field):
    appliance("add", "llama.gguf")
    shutil.copy(appliance_json("quantize", "llama:f16", "--quant", "q4_0")["models"][0]["paths"][0], "x-Q8_0.gguf")
    Path("text.txt").write_text("Tides.")
    run = appliance("fidelity", "--reference", "llama:f16", "x-Q8_0.gguf", "--text", "text.txt", "--out", "run")
    said = "x-Q8_0: The label Q8_0 is false: the file is really Q4_0"
    assert run.stderr.startswith(said) and run.stdout.startswith(f"Warning: {said}")
    assert "is false" in Path("run/summary.md").read_text().splitlines()[2]
    assert ">Q4_0</text>" in (page := Path("run/report.html").read_text()) and ">Q8_0<" not in page
