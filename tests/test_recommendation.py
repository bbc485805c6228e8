import json
import shlex
from dataclasses import replace

from appliance.core.calls import Reply
from appliance.core.models import Weights, WeightsFile
from appliance.core.settings import FidelitySettings
from appliance.engine.record import Record
from tests.support.scripted import Scripted, battle_of, local, passes_audit, play, remote, text_of

KLD = {"q3": 0.05, "q4": 0.015, "q5": 0.006, "q6": 0.002}


def quants_battle(kld=KLD, loser=None, sound=True, too_large=(), reference="q8", topic="Tides", said=""):
    def quant(name):
        weights = Weights(name, (WeightsFile(name, name[1] * 64, int(name[1]) * 3 * 10**9),), True, name)
        return replace(local(name, "qwen", base="qwen"), source=replace(weights, bits_per_weight=int(name[1]) + 0.5))

    def script(call):
        if call.phase == "fidelity":
            return Reply(details={"tokens": 2, "surprise": 1, "agreed": 1, "divergences": [kld[call.model.name]] * 2})
        if call.phase == "duel":
            first, second = (f"by {loser}" in part for part in text_of(call).split("[Answer B]"))
            return Reply(json.dumps({"winner": "B" if first else "A" if second else "tie", "confidence": 1}))
        if call.phase in ("answer", "attack", "defence"):
            return Reply(f"{call.key} by {call.model.name} {said}")
        return passes_audit(call) if sound else None

    names, record = [*kld, reference], Record(None)
    usage = {"device": "gpu", "context": 32768, "path": "~/my models/$(x).gguf"}
    record.add_notes(usage={name: {**usage, "fits": name not in too_large} for name in names})
    battle = battle_of(
        [*map(quant, names), remote("judge", role="judgeonly")], fidelity=FidelitySettings(reference), questions=6
    )
    return play(replace(battle, topic=topic), Scripted(script), record)


def test_the_smallest_file_that_fits_is_close_and_unbeaten_is_recommended_with_its_evidence():
    advice = quants_battle()["recommendation"]
    assert (advice["headline"], advice["runner_up"], advice["provisional"]) == ("Run q4", "q5", False)
    assert "A step down, q3: 3.00 GB less; its divergence is 0.0500." in advice["evidence"]
    assert "A step up, q5: 3.00 GB more, a divergence of 0.0060." in advice["evidence"]
    assert advice["command"] == f"llama-server -m ~/{shlex.quote('my models/$(x).gguf')} -c 8192 -np 1 -ngl 999"


def test_a_file_that_was_clearly_beaten_is_passed_over_unless_the_jury_gives_no_evidence():
    assert quants_battle(loser="q4")["recommendation"]["headline"] == "Run q5"
    advice = quants_battle(loser="q4", sound=False)["recommendation"]
    assert advice["headline"] == "Run q4 (provisional)" and "no evidence" in " ".join(advice["evidence"])


def test_when_no_file_qualifies_it_says_so_and_the_reference_never_passes():
    advice = quants_battle(too_large=("q4", "q5", "q6"))["recommendation"]
    assert (advice["model"], advice["command"], advice["headline"]) == (None, None, "No file qualifies")
    assert advice["evidence"][-1] == "q8: it is the reference, whose own divergence is unmeasured."


def test_a_reference_below_q8_0_makes_the_advice_provisional():
    result = quants_battle({"q4": 0.01}, reference="q6")
    assert result["recommendation"]["provisional"] and "is itself quantized" in " ".join(result["warnings"])


def test_a_file_that_behaves_worse_than_its_label_is_named():
    assert "q6 behaves worse than its size suggests" in " ".join(quants_battle(KLD | {"q6": 0.03})["warnings"])
