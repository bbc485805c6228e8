"""Every command, option, key and TOML example of 0.2.0 is still taken."""

import json
import re
import tomllib
from pathlib import Path

import pytest
import tomli_w

from tests.released.unpacking import RELEASE
from tests.support.cli import appliance, appliance_json

INTERFACE = json.loads((RELEASE / "interface.json").read_text())
FILES = INTERFACE["files"]
BATTLES = ["quants.toml", "docs/battles.md#1"]
BATTLES += [f"examples/{name}.toml" for name in ("demo", "eight-peers", "quants-api-jurors")]
BATTLE_PARTS = ["docs/endpoints.md#1", "docs/fidelity.md#1", "docs/more-machines.md#1"]
SUITES = {"examples/arena.toml": "arena", "examples/grade.toml": "grade", "examples/monitor.toml": "ping"}
SUITE_INPUTS = {
    "examples/prompts.csv": ("grade", "prompts"),
    "docs/grade.md#1": ("grade", "prompts"),
    "examples/scenarios.toml": ("arena", "scenarios"),
}
COUNCIL, VISION, CATALOGUE = "docs/arena.md#1", "examples/vision.toml", "docs/store.md#1"


@pytest.fixture
def saved(server, hub):
    """Writes a battle file whose endpoints are all the stand-in. The Hub is an empty one."""

    def save(file):
        for model in file["models"]:
            model |= {"base_url": f"{server.url}/v1"} if "provider" in model else {}
        Path("example.toml").write_text(tomli_w.dumps(file))
        return "example.toml"

    return save


def names_in(file):
    return {model.get("name", model["model"]) for model in file["models"] if model.get("role") != "councilonly"}


def planned(file):
    return {model["name"] for model in appliance_json("battle", file, "--dry-run")["models"]}


@pytest.mark.parametrize("command", INTERFACE["commands"])
def test_a_command_keeps_its_arguments_and_options(command):
    options = [each for each in INTERFACE["commands"][command] if each["opts"][0].startswith("-")]
    arguments = [each for each in INTERFACE["commands"][command] if each not in options]
    # An unknown option, or a value for a flag, is refused before --help is heeded. Hidden options count too.
    given = [name if each["is_flag"] else f"{name}=1" for each in options for name in each["opts"]]
    text = appliance(command, *given, "--help").stdout
    usage = text.splitlines()[0].partition("[OPTIONS]")[2].split()
    assert len(usage) >= len(arguments) and all(word.startswith("[") for word in usage[len(arguments) :])
    for each, word in zip(arguments, usage, strict=False):
        assert (each["required"] or word.startswith("[")) and (each["nargs"] == 1 or "..." in word)
        assert all(choice in word for choice in each.get("choices", []))

    described = {part.split()[0]: " ".join(part.split()) for part in re.split(r"\n  (?=-)", text)[1:]}
    required = {name for name, words in described.items() if "required]" in words}
    assert required <= {each["opts"][0] for each in options if each["required"]}
    for each in options:
        words = described.get(each["opts"][0], "")
        assert all(choice in words for choice in each.get("choices", []))
        if "min" in each and (limits := re.search(r"([\d.]+)<=x<=([\d.]+)", words)):
            assert float(limits[1]) <= each["min"] and each["max"] <= float(limits[2])


def test_every_key_is_taken(written, saved):
    file = tomllib.loads((RELEASE / "every-key.toml").read_text())
    stated = {f"{name.title()}Table": table for name, table in file.items() if isinstance(table, dict)}
    stated |= {"RunFile": file, "CouncilTable": file["councils"][0], "PriceTable": file["models"][-1]["price"]}
    stated["ModelTable"] = {key for model in file["models"] for key in model}
    assert {name: set(keys) for name, keys in stated.items()} == {n: set(k) for n, k in INTERFACE["tables"].items()}
    assert planned(saved(file)) >= names_in(file)


def test_no_example_is_left_out():
    assert {*BATTLES, *BATTLE_PARTS, *SUITES, *SUITE_INPUTS, COUNCIL, VISION, CATALOGUE} == FILES.keys()


@pytest.mark.parametrize("name", BATTLES)
def test_a_battle_file_is_planned(saved, name):
    file = tomllib.loads(FILES[name])
    assert planned(saved(file)) >= names_in(file)


def test_the_parts_of_a_battle_file_are_planned(saved):
    quants = "".join(f'[[models]]\nmodel = "qwen-27b:{quant}"\n' for quant in ("q4_k_m", "q5_k_m"))
    file = tomllib.loads("\n".join(['topic = "Tides"', quants, *(FILES[name] for name in BATTLE_PARTS)]))
    assert planned(saved(file)) == names_in(file) | {file["fidelity"]["reference"]}


@pytest.mark.parametrize("name", SUITES)
def test_a_suites_file_lacks_only_its_models(saved, name):
    """These commands have no --dry-run, and ask for downloads once all else is accepted."""
    refusal = appliance(SUITES[name], saved(tomllib.loads(FILES[name])), "--offline", code=2).stderr
    assert "appliance pull smollm2-135m" in refusal


@pytest.mark.parametrize("name", SUITE_INPUTS)
def test_prompts_and_scenarios_reach_the_models(saved, server, name):
    command, key = SUITE_INPUTS[name]
    (path := Path(f"input{'.csv' if name.endswith('.csv') else '.toml'}")).write_text(FILES[name])
    council = tomllib.loads(FILES[COUNCIL])
    models = [server.model(member, role="answeronly") for member in council["councils"][0]["members"]]
    models.append(server.model("judge", role="judgeonly"))
    result = appliance_json(command, saved(council | {command: {key: str(path)}, "models": models}))
    assert {"grade": "What is 17 times 23?", "arena": "my money back"}[command] in str(server.asked())
    assert command == "grade" or result["councils"][0]["chair"] == council["councils"][0]["chair"]


def test_the_vision_file_runs_on_a_few_images(written, saved):
    file = tomllib.loads(FILES[VISION]) | {"vision": {"images": "images"}}
    assert {row["model"] for row in appliance_json("vision", saved(file))["detection"]} == {
        *names_in(file),
        "all-three",
    }


def test_a_catalogue_of_ones_own_names_a_repository(hub, gguf):
    Path("catalogue.toml").write_text(FILES[CATALOGUE])
    hub.publish("OWNER/REPO", {"model-f16.gguf": gguf()})
    appliance("pull", "my-model", "--quant", "f16")
    entry = tomllib.loads(Path("models.lock").read_text())["models"]["my-model:f16"]
    assert (entry["repository"], entry["family"]) == ("OWNER/REPO", ["qwen"])
