"""Prompt and scenario files, and the tables that name them."""

from pathlib import Path

import pytest

from appliance.cli.suite_lineups import arena_lineup, grade_lineup, vision_lineup
from appliance.core.errors import InputError
from appliance.core.scenario_file import read_scenarios
from appliance.core.suites import Task
from appliance.core.task_file import read_tasks
from tests.conftest import ROOT
from tests.support.cli import write_battle

MODELS = [{"provider": "ollama", "model": name} for name in ("qwen3", "gemma3", "phi4")]


def saved(name, text):
    Path(name).write_bytes(text.encode())
    return Path(name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'category,prompt,notes\nsums,"Add:\n1, 2",3\n'),
        ("a.CSV", '\ufeffMy prompts\r\n\r\nQuestion;Answer;Category\r\n"Add:\r\n1, 2"; 3 ;Sums\r\n;;\r\n'),
        ("a.toml", '\ufeff[[prompts]]\r\ncategory = "Sums"\r\nprompt = """\r\nAdd:\r\n1, 2"""\r\nnotes = "3"\r\n'),
    ],
)
def test_prompts_load_as_users_save_them(name, text):
    assert read_tasks(saved(name, text)) == (Task("sums 1", "sums", "Add:\n1, 2", "3"),)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "prompt,notes\nWhy?,So\n,No prompt\n", "line 3: `prompt` is missing"),
        ("a.csv", "prompt,notes\nAdd 1, 2,3\n", "line 2: it has too many cells"),
        ("a.csv", 'prompt,notes\n"Why?,So\nHow?,Thus\n', "Check its quotes"),
        ("a.csv", "prompt\n" + "".join(f"{n}?\n" for n in range(1001)), "holds 1,001 prompts"),
        ("a.toml", '[[prompts]]\nprompt = "A"\n\n[[prompts]]\npromt = "B"\n', "line 4: unknown key .* `prompt`"),
    ],
)
def test_a_wrong_prompt_file_names_the_cause(name, text, message):
    with pytest.raises(InputError, match=message):
        read_tasks(saved(name, text))


def test_a_wrong_scenario_names_its_line():
    good = (ROOT / "examples/scenarios.toml").read_text()
    with pytest.raises(InputError, match=r"line 11: `scenarios.turns` \(entry 2\) is missing"):
        read_scenarios(saved("s.toml", f'{good}\n[[scenarios]]\nname = "b"\nbriefing = "B"\n'))
    with pytest.raises(InputError, match="two scenarios are called wrong-size"):
        read_scenarios(saved("s.toml", good + good))


def test_own_files_replace_the_shipped_ones():
    tables = {"grade": {"prompts": str(ROOT / "examples/prompts.csv"), "categories": "Reasoning"}}
    file = write_battle(MODELS, **tables, arena={"scenarios": str(ROOT / "examples/scenarios.toml")})
    assert [task.id for task in grade_lineup(file).settings.tasks] == ["reasoning 1", "reasoning 2"]
    assert [scenario.name for scenario in arena_lineup(file).settings.scenarios] == ["wrong-size"]
    assert len(vision_lineup(ROOT / "examples/vision.toml").settings.entrants) == 4


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"councils": [{"name": "c", "members": ["qwen3", "gema3"]}]}, "no gema3. Did you mean `gemma3`"),
        ({"councils": [{"name": "PHI4", "members": ["qwen3", "gemma3"]}]}, "has the name of another"),
        ({"councils": [{"name": "c", "members": ["qwen3", "Qwen3"]}]}, "names a member twice"),
        ({"arena": {"scenarios": ["late parcel"]}}, "Did you mean `late-parcel`"),
        ({"arena": {"scenarios": 3}}, "give the path of a scenario file"),
    ],
)
def test_a_wrong_name_is_refused(tables, message):
    with pytest.raises(InputError, match=message):
        arena_lineup(write_battle(MODELS, **tables))
