"""Other machines' cards, behind llama.cpp's own rpc-server on loopback."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.backends.test_simulated_gpus import loads_of, replies_of
from tests.runs.test_faults import QUESTIONS, recorded
from tests.support.cli import appliance, appliance_json, start, wait_until, write_battle
from tests.support.gpus import rpc_server, unused_port


@pytest.fixture
def serve(simulate):
    """Starts an rpc-server with one simulated card. This machine has none."""
    simulate()
    with ExitStack() as servers:
        yield lambda mib, port=None: servers.enter_context(
            rpc_server(os.environ | {"SIMULATED_GPU_MIB": str(mib)}, port)
        )


def test_a_real_model_spreads_over_this_machine_and_two_others_and_gives_the_same_logits(real_store, serve, simulate):
    addresses = [serve(1100).address for _ in range(2)]
    simulate(1100)
    model = {"model": "smollm2-135m:q8_0", "context": 1024}
    models = [{**model, "name": "spread", "rpc": addresses}, {**model, "name": "here", "gpu_layers": 0}]
    models += [{"model": "smollm2-135m:f16", "name": "j", "role": "judgeonly", "gpu_layers": 0}]
    settings = {"fidelity": {"reference": "j"}, "same_family_jury": True, "speed": {"runs": 1, "max_tokens": 8}}
    result = appliance_json("battle", write_battle(models, questions=QUESTIONS[:1], **settings), "--out", "run")
    [spread] = [each for each in result["models"] if each["name"] == "spread"]
    assert spread["device"] == "gpu" and all(each in spread["placement"] for each in [*addresses, "GPU 0"])
    here, there = (row["kld"] for row in result["fidelity"])
    assert here == pytest.approx(there, rel=0.3) and here < 0.02


def dies_in_mid_run(file, victim, phase):
    process = start("battle", file, "--out", "run")
    wait_until(lambda: any(key.startswith(phase) for key in recorded("run")))
    victim.kill()
    before = recorded("run")
    return process.communicate()[1], process.returncode, before


def test_when_a_server_dies_in_mid_run_the_model_goes_on_with_the_other(tiny_field, serve):
    first, second = serve(8000), serve(4000)
    models = [{**model, "rpc": f"{first.address}, {second.address}"} for model in tiny_field]
    file = write_battle(models, questions=QUESTIONS, generation={"max_tokens": 200}, speed={"runs": 0})
    said, code, before = dies_in_mid_run(file, first, "self")
    assert code == 0 and f"lost the rpc-server {first.address}, and went on with: RPC0[{second.address}]" in said
    assert before.items() < recorded("run").items()
    assert not any("crashed" in (reply.failure or "") for reply in replies_of("run").values())
    assert [loads_of("run")[end].facts.placement for end in (0, -1)] == [
        f"RPC0[{server.address}]" for server in (first, second)
    ]


def test_timed_calls_wait_for_their_server_to_come_back(tiny_field, serve):
    server = serve(4000, port := unused_port())
    models = [{**tiny_field[0], "rpc": [server.address]}, *tiny_field[1:]]
    file = write_battle(models, questions=QUESTIONS, speed={"runs": 30, "max_tokens": 100})
    said, code, before = dies_in_mid_run(file, server, "speed/1/llama")
    assert code == 1 and f"{server.address} cannot be reached" in said and "appliance resume run" in said
    assert "cannot be reached" in appliance("resume", "run", code=1).stderr
    serve(4000, port)
    result = appliance_json("resume", "run")
    assert before.items() < recorded("run").items() and [row["n"] for row in result["speed"]] == [30] * 3


@pytest.mark.parametrize(
    ("rpc", "message"),
    [("attic", "HOST:PORT"), ("attic:99999", "HOST:PORT"), ("example.com:50052", "no authentication")],
)
def test_an_address_that_is_malformed_or_far_away_is_refused_without_a_connection(tiny_field, rpc, message):
    assert message in appliance("speed", write_battle([{**tiny_field[0], "rpc": [rpc]}]), code=2).stderr


def test_a_server_that_is_down_is_named_before_anything_runs(tiny_field, serve):
    serve(4000)  # skips where the engine has no RPC
    file = write_battle([{**tiny_field[0], "rpc": [f"127.0.0.1:{unused_port()}"]}])
    assert "Connection refused" in appliance("speed", file, code=1).stderr and not Path("runs").exists()
