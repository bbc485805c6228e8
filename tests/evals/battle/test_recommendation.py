import json
import shlex
from dataclasses import replace

import pytest

from appliance.core.calls import Reply, Scored
from appliance.core.models import Generation, Weights, WeightsFile
from appliance.core.observations import Serving
from appliance.core.settings import FidelitySettings
from appliance.evals.common.server_command import server_commands
from tests.support.scripted import Scripted, battle_of, local, passes_audit, play, remote, text_of

KLD = {"q3": 0.05, "q4": 0.015, "q5": 0.006, "q6": 0.002}


def quants_battle(
    kld=KLD, loser=None, sound=True, too_large=(), reference="q8", topic="Tides", said="", mute=(), **keys
):
    def quant(name):
        weights = Weights(name, (WeightsFile(name, name[1] * 64, int(name[1]) * 3 * 10**9),), True, name)
        return replace(local(name, "qwen", base="qwen"), source=replace(weights, bits_per_weight=int(name[1]) + 0.5))

    def script(call):
        if call.model.name in mute:
            return Reply(failure="the model computes NaN or infinity")
        if call.phase == "fidelity":
            return Reply(scored=Scored(2, 1, 1, (kld[call.model.name],) * 2))
        if call.phase == "duel":
            first, second = (f"by {loser}" in part for part in text_of(call).split("[Answer B]"))
            return Reply(json.dumps({"winner": "B" if first else "A" if second else "tie", "confidence": 1}))
        if call.phase in ("answer", "attack", "defence"):
            return Reply(f"{call.key} by {call.model.name} {said}")
        return passes_audit(call) if sound else None

    names, alone = [*kld, reference], Serving(True, "gpu", 8192, flags=["-ngl", "999"], path="~/my models/$(x).gguf")
    alone = replace(alone, **keys.pop("usage", {}))
    partly = replace(alone, device="gpu+cpu", fits=False, flags=["-ngl", "40"])
    serving = {name: partly if name in too_large else alone for name in names}
    battle = battle_of(
        [*map(quant, names), remote("judge", role="judgeonly")], fidelity=FidelitySettings(reference), questions=6
    )
    return play(replace(battle, topic=topic, **keys), Scripted(script, serving=serving))


def test_the_smallest_file_that_fits_is_close_and_unbeaten_is_recommended_with_its_evidence():
    advice = quants_battle()["recommendation"]
    assert (advice["headline"], advice["runner_up"], advice["provisional"]) == ("Run q4", "q5", False)
    assert "A step down, q3: 3.00 GB less; its divergence is 0.0500." in advice["evidence"]
    assert "A step up, q5: 3.00 GB more, a divergence of 0.0060." in advice["evidence"]
    assert (
        advice["command"] == f"llama-server -m ~/{shlex.quote('my models/$(x).gguf')} -c 8192 -np 1 -ngl 999 --temp 0"
    )


def test_a_file_that_was_clearly_beaten_is_passed_over_unless_the_jury_gives_no_evidence():
    assert quants_battle(loser="q4", questions=16)["recommendation"]["headline"] == "Run q5"
    advice = quants_battle(loser="q4", sound=False)["recommendation"]
    assert advice["headline"] == "Run q4 (provisional)" and "no evidence" in " ".join(advice["evidence"])


def test_else_the_most_faithful_that_fits_is_named_which_may_be_the_reference():
    advice = quants_battle(too_large=("q4", "q5", "q6", "q8"))["recommendation"]
    assert advice["model"] == "q3" and "0.0500, which is over max_kld = 0.02" in " ".join(advice["evidence"])
    advice = quants_battle({"q3": 0.05, "q4": 0.03})["recommendation"]
    assert (advice["headline"], advice["runner_up"]) == ("Run q8", "q4")


def test_else_the_best_that_runs_partly_on_the_cpu_is_named_with_its_placement():
    advice = quants_battle(too_large=[*KLD, "q8"])["recommendation"]
    assert (
        advice["model"] == "q4"
        and advice["command"].endswith("-ngl 40 --temp 0")
        and "No file fits" in advice["evidence"][0]
    )


def test_without_divergences_it_names_a_file_that_works_and_the_command_that_would_measure_them():
    advice = quants_battle(fidelity=FidelitySettings(None))["recommendation"]
    assert advice["headline"] == "Run q8 (provisional)"
    assert "appliance fidelity --reference q8 q6 q5 q4 q3" in " ".join(advice["evidence"])
    assert quants_battle(mute=["q8"])["recommendation"]["headline"] == "Run q6 (provisional)"


def test_a_coarse_references_own_loss_is_not_charged_to_a_more_precise_file():
    advice = quants_battle({"q8": 0.05, "q3": 0.09}, reference="q4")["recommendation"]
    assert advice["model"] == "q8" and "appliance fidelity --reference q8 " in " ".join(advice["evidence"])


def test_the_context_that_was_really_used_is_stated_with_the_reason():
    advice = quants_battle(usage={"context": 4096, "context_limit": "trained"})["recommendation"]
    assert "fits at a context of 4,096" in advice["evidence"][0] and " -c 4096 " in advice["command"]
    assert "use_context of 8,192, because the model was trained for no more" in advice["evidence"][1]


@pytest.mark.parametrize(
    ("typed", "stored", "shown"),
    [
        ("a:q4", "downloads/a.gguf", '"$APPLIANCE_HOME"/downloads/a.gguf'),
        ("models/a b.gguf", "/srv/alice/models/a b.gguf", "'models/a b.gguf'"),
        ("/srv/alice/a.gguf", "/srv/alice/a.gguf", "a.gguf"),
        ("../alice/a.gguf", "/srv/alice/a.gguf", "a.gguf"),
    ],
)
def test_the_command_shows_no_private_folder_and_carries_every_sampler(typed, stored, shown):
    weights = Weights(typed, (WeightsFile(stored, "", 1),), pinned=":" in typed)
    model = replace(local("a"), source=weights, generation=Generation(temperature=0.6, top_p=0.95))
    assert server_commands(model, Serving(True, "cpu", 512, path="/srv/alice/a.gguf"), [])[0] == (
        f"llama-server -m {shown} -c 512 -np 1 --temp 0.6 --top-k 0 --top-p 0.95 --min-p 0 "
        "--presence-penalty 0 --repeat-penalty 1"
    )


def test_a_reference_below_q8_0_makes_the_advice_provisional():
    result = quants_battle({"q4": 0.01}, reference="q6")
    assert result["recommendation"]["provisional"] and "is itself quantized" in " ".join(result["warnings"])


def test_a_file_that_behaves_worse_than_its_label_is_named():
    assert "q6 behaves worse than its size suggests" in " ".join(quants_battle(KLD | {"q6": 0.03})["warnings"])
