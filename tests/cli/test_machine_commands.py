"""speed, fit, init and doctor, as users run them."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from gguf import GGMLQuantizationType

from appliance.evals.battle.rules import juror_coverage
from tests.support.chat import completion, stream
from tests.support.cli import appliance, appliance_json, write_battle
from tests.support.runs import settings_in
from tests.support.shapes import MODELS, qwen_27b, write


def test_speed_times_local_files_ten_times_each_with_every_prompt_token_and_at_depth(tiny_field):
    result = appliance_json("speed", "llama.gguf", "qwen.gguf", "--depth", 100, "--location", "attic", "--out", "run")
    assert [(row["model"], row["n"]) for row in result["speed"]] == [("llama", 10), ("qwen", 10)]
    for row, deep in zip(result["speed"], result["speed_at_depth"], strict=True):
        assert (row["p50_s"], row["p95_s"]) == pytest.approx(np.percentile(row["latencies_s"], [50, 95]))
        assert row["prompt_tokens_per_s"] and row["load_s"] and "cached" not in str(row["marks"])
        assert deep["prompt_tokens"] > row["prompt_tokens"] + 100
    assert result["hardware"]["location"] == "attic" and appliance_json("report", "run") == result
    assert "with 100 tokens in the context" in appliance("report", "run").stdout


def test_speed_takes_endpoints_from_a_file_and_a_delay_is_never_understated(server):
    server.delay_s = 0.03
    server.trick = lambda exchange, body: stream(exchange, completion("some words"), 0.01) or True
    [row] = appliance_json("speed", write_battle([server.model("a")]), "--runs", 4)["speed"]
    assert row["n"] == 4 and row["ttft_p50_s"] >= 0.04 and row["p50_s"] >= 0.08 and row["tier"]
    assert len({body["messages"][0]["content"] for body in server.asked()}) == 4 and server.most_in_flight == 1


@pytest.fixture
def repository(hub, gguf):
    def of_size(megabytes):
        return gguf(
            edit=lambda tensors: tensors.update({"blk.0.ffn_extra.weight": np.ones(megabytes * 2**18, np.float32)})
        )

    hub.publish("a/qwen", {"M-Q2_K.gguf": of_size(10), "M-Q4_K_M.gguf": of_size(20), "M-Q8_0.gguf": of_size(60)})
    return "a/qwen"


def test_fit_reads_headers_by_range_and_answers_for_another_card(hub, repository, tmp_path):
    rows = appliance_json("fit", repository, "--vram", "1.785", "--context", 1024)["quants"]
    assert [(row["quant"], row["fits"]) for row in rows] == [("q2_k", True), ("q4_k_m", True), ("q8_0", False)]
    assert all(row["memory_bytes"] > row["size_bytes"] for row in rows) and len(hub.downloads) == 3
    assert not list(tmp_path.glob("store/**/*.gguf"))
    assert "no    CPU" in appliance("fit", repository, "--vram", "1.785GB").stdout
    assert "such as 24" in appliance("fit", repository, "--vram", "lots", code=2).stderr


def test_quants_that_are_not_downloaded_are_placed_as_their_files_will_be_from_one_whole_header(hub, simulate):
    quants = {"Q3_K_M": "Qwen3.8-27B-Q3_K_M", "Q4_K_M": "Qwen3.8-27B-Q4_K_M", "Q8_0": "Qwen3.8-27B-Q8_0"}
    files = {f"M-{quant}.gguf": write(Path(f"{name}.gguf"), *MODELS[name](), 30_000) for quant, name in quants.items()}
    # Another file of the same name's stem, with tensors that the first lacks.
    files["M-F16.gguf"] = write(Path("other-F16.gguf"), *MODELS["gpt-oss-120b-MXFP4"](), 30_000)
    hub.publish("a/b", files, hashed=False)
    simulate(11500, 8000)
    published = appliance_json("fit", "a/b", "--ram", 64)["quants"]
    for row, path in zip(published, files.values(), strict=True):
        [on_disk] = appliance_json("fit", path, "--ram", 64)["quants"]
        assert all(row[key] == on_disk[key] for key in ("flags", "card_bytes", "ram_bytes", "slots"))
    assert len({digest for digest, start in hub.downloads if start == 0}) == 2


def test_a_dry_run_shows_placement_download_size_and_duration(hub, repository, server):
    file = write_battle(
        [{"model": f"{repository}:{quant}"} for quant in ("q2_k", "q8_0")] + [server.model("j", role="judgeonly")]
    )
    plan = appliance_json("battle", file, "--dry-run")
    assert 70 * 2**20 < plan["download_bytes"] < 72 * 2**20 and plan["duration_s"] > 0
    assert [bool(model["placement"]) for model in plan["models"]] == [True, True, False]
    assert "after downloading 74 MB" in appliance("battle", file, "--dry-run").stdout


@pytest.mark.parametrize(
    ("arguments", "largest", "juror"),
    [
        (["--vram", "24"], "qwen-27b:q6_k", "gemma-31b:q4_0"),
        (["--vram", "8"], "qwen3-8b:q5_k_m", "ministral-8b:q4_k_m"),
        (["gemma-31b", "--vram", "2x24"], "gemma-31b:q8_0", "qwen-27b:q4_k_m"),
    ],
)
def test_init_writes_a_battle_that_fits_with_a_juror_of_another_family(arguments, largest, juror):
    appliance("init", *arguments, "--offline")
    assert [table["model"] for table in tomllib.loads(Path("battle.toml").read_text())["models"]][-2:] == [
        largest,
        juror,
    ]
    assert set(map(tuple, juror_coverage(settings_in(Path("battle.toml"))).values())) == {(juror,)}
    assert "never overwritten" in appliance("init", "--offline", code=2).stderr


def test_init_on_a_small_card_takes_the_smallest_quants_and_says_that_they_do_not_fit():
    appliance("init", "qwen-27b", "--vram", 8, "--ram", 32, "--offline")
    assert "qwen-27b:iq2_xs" in (text := Path("battle.toml").read_text()) and "Some run partly on the CPU" in text


def test_init_agrees_with_fit_on_12_gb_counts_iq_and_ud_quants_and_names_a_reference(hub):
    quants = {"UD-IQ1_M": "IQ1_M", "UD-IQ2_XXS": "IQ2_XXS", "IQ2_XS": "IQ2_XS", "UD-Q4_K_XL": "Q4_K", "Q8_0": "Q8_0"}
    files = {
        f"M-{label}.gguf": write(Path(f"{label}.gguf"), *qwen_27b(*[GGMLQuantizationType[kind]] * 3), 300)
        for label, kind in quants.items()
    }
    hub.publish("a/qwen", files, hashed=False)
    fitting = [
        row["quant"] for row in appliance_json("fit", "a/qwen", "--vram", 12, "--ram", 32)["quants"] if row["fits"]
    ]
    appliance("init", "a/qwen", "--vram", 12, "--ram", 32)
    written = tomllib.loads(Path("battle.toml").read_text())
    assert [table["model"] for table in written["models"][:-1]] == [f"a/qwen:{quant}" for quant in fitting]
    assert len(fitting) == 3 and written["fidelity"] == {"reference": "a/qwen:q8_0"}
    assert (
        appliance_json("battle", "battle.toml", "--dry-run", "--vram", 12, "--ram", 32)["calls_by_phase"]["fidelity"]
        == 48
    )


def test_init_knows_offline_that_a_mixture_fits_with_its_experts_in_ram_and_that_one_quant_is_no_battle():
    appliance("init", "qwen3-30b-a3b", "--vram", 12, "--ram", 64, "--offline")
    assert "qwen3-30b-a3b:q8_0" in (text := Path("battle.toml").read_text()) and "The largest quant that fits" in text
    assert "only one quant" in appliance("init", "gpt-oss-20b", "--offline", "--out", "b.toml", code=2).stderr


def test_init_takes_the_quants_that_a_repository_really_has(repository):
    appliance("init", repository)
    assert [model.name for model in settings_in(Path("battle.toml")).contestants] == [
        f"a/qwen:{quant}" for quant in ("q2_k", "q4_k_m", "q8_0")
    ]


def test_doctor_names_keys_without_showing_them_and_fails_on_what_needs_mending(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    Path("models.lock").write_text("version = 99")
    shown = appliance("doctor", code=1).stdout
    assert (
        "OPENAI_API_KEY" in shown and "0123456789" not in shown and "llama-cpp-python" in shown and "Upgrade" in shown
    )
