"""A real llama-server and a real Ollama, serving the demo's files on loopback.

Each has one thread, because several crawl on a busy machine.
"""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil
import pytest

from tests.support.cli import appliance, appliance_json, wait_until, write_battle
from tests.support.endpoints import answer_of
from tests.support.weighing import OPTIONS, weighed

ABSENT = [program for program in ("llama-server", "ollama") if not shutil.which(program)]
pytestmark = pytest.mark.skipif(bool(ABSENT), reason=f"not on PATH: {', '.join(ABSENT)}; .ci/run installs them")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(command, health_url, environment=None):
    def is_up():
        assert process.poll() is None, f"{command[0]} ended"
        with suppress(httpx2.HTTPError):
            return httpx2.get(health_url, trust_env=False).is_success

    process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_until(is_up)
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                each.kill()
        process.wait()


@pytest.fixture
def llama_server(real_models):
    port = free_port()
    command = ["llama-server", "-m", real_models["smollm2-135m:q8_0"], "--port", str(port), "-c", "4096", "--offline"]
    with serving([*command, "--threads", "1"], f"http://127.0.0.1:{port}/health"):
        yield {"provider": "openai-compatible", "base_url": f"http://127.0.0.1:{port}/v1", "model": "smollm2-juror"}


@pytest.fixture
def ollama(real_models):
    host = f"127.0.0.1:{free_port()}"
    environment = {**os.environ, "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": "512"}
    environment["OLLAMA_MODELS"] = str(Path.home() / ".ollama/models")
    Path("Modelfile").write_text(f"FROM {real_models['smollm2-135m:q8_0']}\nPARAMETER num_thread 1")
    with serving(["ollama", "serve"], f"http://{host}", environment):
        subprocess.run(["ollama", "create", "smollm2-135m"], env=environment, check=True, capture_output=True)
        yield {"provider": "ollama", "base_url": f"http://{host}", "model": "smollm2-135m", "concurrency": 1}


def test_local_files_an_ollama_contestant_and_a_llama_server_juror_make_one_battle(real_store, llama_server, ollama):
    contestants = [{"model": "smollm2-135m:q4_k_m"}, {"model": "smollm2-135m:q2_k"}, ollama]
    models = [*({**model, "role": "answeronly"} for model in contestants), {**llama_server, "role": "judgeonly"}]
    file = write_battle(models, questions=["What is the capital of France?"], same_family_jury=True)
    result = appliance_json("battle", file, "--offline")

    assert {(duel["juror"], bool(duel["winner"])) for duel in result["duels"]} == {("smollm2-juror", True)}
    assert all(challenge["points"] is not None for challenge in result["challenges"])
    assert "Paris" in next(answer["text"] for answer in result["answers"] if answer["model"] == "smollm2-135m")
    assert all(row["n"] == 2 and row["tokens_per_s"] for row in result["speed"])
    assert all(model["prompt_tokens"] for model in result["cost"]["models"]) and not result["cost"]["estimated"]


def test_a_prompt_that_ollama_cuts_short_gives_no_answer(server, ollama):
    file = write_battle([ollama, server.model("b"), server.model("c")], questions=["Why? " * 600], speed={"runs": 0})
    result = appliance_json("battle", file)
    assert result["answers"][-1]["text"] is None and "context of 512" in " ".join(result["warnings"])


def test_two_names_for_the_file_of_one_llama_server_are_refused(server, llama_server):
    file = write_battle([llama_server, {**llama_server, "model": "qwen-27b"}, server.model("c")])
    assert "q8_0.gguf for both" in appliance("battle", file, code=2).stderr


@pytest.mark.parametrize("kind", ["llama_server", "ollama"])
def test_a_real_server_obeys_the_samplers(kind, request):
    """Hot sampling gives the greedy text if a sampler leaves one token, and words of its own if none applies."""
    model, hot = request.getfixturevalue(kind) | {"thinking_budget": 1}, {"temperature": 2.0}
    settings = [{}, hot | {"top_k": 1}, hot | {"min_p": 1.0}, hot]
    greedy, top_k, min_p, free = (
        answer_of(model | each, "What is the capital of France?", max_tokens=6).text for each in settings
    )
    assert greedy == top_k == min_p != free


@pytest.mark.parametrize("kind", ["llama_server", "ollama"])
def test_a_real_server_gives_a_verdicts_probabilities_at_temperature_0(kind, request):
    [reply] = weighed(request.getfixturevalue(kind) | {"thinking_budget": 1})
    stated = OPTIONS.index(reply.text.split('"')[3])
    assert 0.4 < reply.probabilities[stated] == max(reply.probabilities) < 0.99
    assert sum(reply.probabilities) == pytest.approx(1)


def test_a_scan_finds_what_a_real_ollama_stores(ollama):
    [found] = appliance_json("add", "--scan")["models"]
    assert (found["name"], found["families"]) == ("ollama/smollm2-135m:latest", ["smollm"])
