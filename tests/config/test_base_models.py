"""Which files count as quants of one model."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from appliance.core.errors import InputError
from appliance.gguf.checkpoints import Relation, WeightSample
from appliance.runs.registry import eval_of
from tests.support.cli import appliance, appliance_json, write_battle
from tests.support.runs import settings_in
from tests.support.tiny_models import write_tiny_model

JUROR = {"provider": "ollama", "model": "j", "family": "other", "role": "judgeonly"}


def fine_tune(tensors):
    tensors["blk.1.ffn_norm.weight"][3] += 2**-7  # the least step of BF16


def merge_adapter(tensors):
    random = np.random.default_rng(1)
    for name in [name for name in tensors if "attn_q" in name]:
        tensors[name] += (random.normal(size=(64, 2)) @ random.normal(size=(2, 64)) * 0.002).astype(np.float16)


def settings_of(*models, **keys):
    tables = [model if isinstance(model, dict) else {"model": str(model)} for model in models]
    return settings_in(write_battle([*tables, JUROR], **keys))


@pytest.mark.parametrize(("edit", "cause"), [(fine_tune, "F32 tensors differ"), (merge_adapter, "merged adapter")])
def test_a_fine_tune_of_the_same_shape_and_name_is_another_model_unless_base_says_otherwise(edit, cause):
    files = write_tiny_model(Path("plain.gguf")), write_tiny_model(Path("tuned.gguf"), edit=edit)
    apart = settings_of(*files)
    assert apart.reference is None and cause in apart.notes[0] and "`base`" in apart.notes[0]
    joined = settings_of(*({"model": str(file), "base": "mine"} for file in files))
    assert len(joined.compared) == 1 and not joined.notes
    twins = [{"model": "tuned.gguf", "name": name, "base": "mine"} for name in "ab"]
    assert len(settings_of(*twins, fidelity={"reference": str(shutil.copy("tuned.gguf", "copy.gguf"))}).compared) == 2
    with pytest.raises(InputError, match=cause):
        eval_of("battle").check(settings_of(*twins, fidelity={"reference": "plain.gguf"}))


def test_two_publishers_quants_are_one_model_whatever_they_are_called_and_the_limit_of_that_is_said():
    write_tiny_model(Path("first.gguf"), name="Qwen Tiny")
    appliance("add", write_tiny_model(Path("second.gguf"), name="Hf"), "--name", "second:f16")
    appliance("quantize", "second:f16", "--quant", "q4_0")
    settings = settings_of("first.gguf", "second:q4_0", write_tiny_model(Path("unrelated.gguf"), seed=1))
    assert (settings.reference.name, [model.name for model in settings.compared]) == ("first", ["second:q4_0"])
    assert "qwen" in settings.compared[0].families
    [note] = appliance_json("battle", "battle.toml", "--dry-run")["warnings"]
    assert "count as one model" in note and "slight merged adapter would not show" in note
    assert not settings_of("second:f16", "second:q4_0").notes
    apart = settings_of("first.gguf", {"model": "second:q4_0", "base": "its own"})
    assert apart.reference is None and "only one of them has a `base`" in apart.notes[0]
    stated = settings_of(*({"model": name, "base": "one"} for name in ("first.gguf", "second:q4_0")))
    assert "qwen" in stated.compared[0].families


def test_real_quants_are_alike_down_to_two_bits_and_another_size_is_not(real_models):
    samples = {name: WeightSample([path]) for name, path in real_models.items()}
    other = samples.pop("smollm2-360m:q4_0")
    assert {a.relation_to(b) for a in samples.values() for b in samples.values()} == {Relation.SAME}
    assert other.relation_to(samples["smollm2-135m:f16"]) is Relation.UNRELATED


def test_before_a_download_the_labels_choose_the_reference():
    assert settings_of("qwen-27b:iq4_xs", "qwen-27b:q3_k_m", "qwen3-8b:q8_0").reference.name == "qwen-27b:iq4_xs"
