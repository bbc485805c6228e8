"""Prompt and scenario files, and the tables that name them."""

from pathlib import Path

import pytest

from appliance.config.task_file import Task, read_tasks
from appliance.core.errors import InputError
from appliance.evals.arena.settings import read_scenarios
from tests.conftest import ROOT
from tests.support.cli import write_battle
from tests.support.runs import settings_in

MODELS = [{"provider": "ollama", "model": name} for name in ("qwen3", "gemma3", "phi4")]


def saved(name, text):
    Path(name).write_bytes(text.encode())
    return Path(name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'category,prompt,notes\nsums,"Add:\n1, 2",3\n'),
        ("a.CSV", '\ufeffMy prompts\r\n\r\nQuestion;Answer;Category\r\n"Add:\r\n1, 2"; 3 ;Sums\r\n;;\r\n'),
        ("a.jsonl", '\ufeff{"question": "Add:\\n1, 2", "answer": 3, "category": "sums", "id": 7}\r\n\r\n'),
        ("a.json", '[\n {"prompt": "Add:\\n1, 2", "expected": "3", "category": "sums", "context": null}\n]'),
        ("a.csv", ',prompt,expected,category,#context,unit\n0,"Add:\n1, 2",3,sums,x,\n,prompt,expected,category,,\n'),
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
        ("a.csv", 'prompt,comment\nWhy?,"odd\nHow?,fine\nWho?,5"\n', "line 2: a quote opens here and closes on line 4"),
        ("a.csv", "prompt,context\nWhy?,\nWho is he?,Tom sang.\n", "line 3: the column `context` is unknown"),
        ("a.csv", "prompt,sytem\nWhy?,Be terse.\n", "Did you mean `system`"),
        ("a.csv", "id,prompt\n1,Why?\nHow?\n", "line 3: it has too few cells"),
        ("a.csv", "prompt,\nWhy?,So\n", "line 2: column 2 has no heading"),
        ("a.csv", "prompt,answer,expected\nWhy?,So,Thus\n", "two columns mean `expected`"),
        ("a.csv", "prompt,expected,check\nWhy?,S.*,regex\n", "line 2: .* `check` would not be applied"),
        ("a.jsonl", '{"prompt": "A"}\n{"prompt": "B", "choices": ["x"]}', "line 2: the column `choices`"),
        ("a.jsonl", '{"prompt": "A"}\n{"id": 2}', "line 2: `prompt` is missing"),
        ("a.jsonl", '{"prompt": "A"}\n\n{"prompt": "B\n', "line 3: it is not valid JSON"),
        ("a.jsonl", '{"prompt": [{"role": "user"}]}', "line 1: `prompt` must be one text"),
        ("a.jsonl", '{"prompt": "A", "prompt": "B"}', "line 1: .* the same key twice"),
        ("a.toml", 'system = "Be terse."\n[[prompts]]\nprompt = "A"\n', "it has: system, prompts"),
        ("a.xlsx", "PK", "Save it as CSV"),
        ("a.toml", '[[prompts]]\nprompt = "A"\n\n[[prompts]]\npromt = "B"\n', "line 4: unknown key .* `prompt`"),
    ],
)
def test_a_wrong_prompt_file_names_the_cause(name, text, message):
    with pytest.raises(InputError, match=message):
        read_tasks(saved(name, text))


def test_every_column_of_a_prompt_is_used():
    [task] = read_tasks(saved("a.csv", "prompt,system,expected,notes\nWhy?,Be terse.,So,Or thus\n"))
    assert task == Task("general 1", "general", "Why?", "So\n\nOr thus", "Be terse.")


def test_the_limit_is_on_the_prompts_that_are_asked():
    saved("a.csv", "prompt\n" + "".join(f"{n}?\n" for n in range(1001)))
    assert len(settings_in(write_battle(MODELS, grade={"prompts": "a.csv", "per_category": 9}), "grade").tasks) == 9
    with pytest.raises(InputError, match="holds 1,001 prompts"):
        settings_in(write_battle(MODELS, grade={"prompts": "a.csv"}), "grade")


def test_a_wrong_scenario_names_its_line():
    good = (ROOT / "examples/scenarios.toml").read_text()
    with pytest.raises(InputError, match=r"line 11: `scenarios.turns` \(entry 2\) is missing"):
        read_scenarios(saved("s.toml", f'{good}\n[[scenarios]]\nname = "b"\nbriefing = "B"\n'))
    with pytest.raises(InputError, match="two scenarios are called wrong-size"):
        read_scenarios(saved("s.toml", good + good))


def test_own_files_replace_the_shipped_ones():
    tables = {"grade": {"prompts": str(ROOT / "examples/prompts.csv"), "categories": "Reasoning"}}
    file = write_battle(MODELS, **tables, arena={"scenarios": str(ROOT / "examples/scenarios.toml")})
    assert [task.id for task in settings_in(file, "grade").tasks] == ["reasoning 1", "reasoning 2"]
    assert [scenario.name for scenario in settings_in(file, "arena").scenarios] == ["wrong-size"]
    assert len(settings_in(ROOT / "examples/vision.toml", "vision").entrants) == 4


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
        settings_in(write_battle(MODELS, **tables), "arena")
