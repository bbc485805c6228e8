"""The shipped notes are model-labelled. These tests work out again each one that a program can."""

import calendar
import io
import re
import sqlite3
import string
from collections import Counter
from contextlib import redirect_stdout
from datetime import datetime, timedelta
from fractions import Fraction
from http import HTTPStatus
from itertools import combinations, permutations, product

import pytest

from appliance.config.task_file import read_tasks
from appliance.evals.arena.settings import read_scenarios
from tests.conftest import ROOT

EVALS = ROOT / "appliance/evals"
TASKS = {task.id: task for task in read_tasks(EVALS / "grading/prompts.toml")}
[BY_AGE] = [
    order
    for order in permutations(["Ana", "Ben", "Cleo", "Dev", "Eli"])
    if all(
        order.index(a) < order.index(b) for a, b in (("Ana", "Ben"), ("Dev", "Cleo"), ("Ben", "Dev"), ("Eli", "Ana"))
    )
]
COMPUTED = {
    "reasoning 1": (datetime(2000, 1, 1, 13, 12) - datetime(2000, 1, 1, 9, 47)) // timedelta(minutes=1),
    "reasoning 2": round(80 * 1.25 * 0.75),
    "reasoning 3": 1080 // (9 * 360 // 6 // 4),
    "reasoning 4": Fraction(sum(a + b >= 10 for a, b in product(range(1, 7), repeat=2)), 36),
    "reasoning 5": sum((n % 3 == 0) != (n % 5 == 0) for n in range(1, 201)),
    "reasoning 6": BY_AGE[2],
    "reasoning 7": calendar.day_name[(calendar.WEDNESDAY + 100) % 7],
    "reasoning 8": 2 / (Fraction(1, 10) + Fraction(1, 30)),
    "reasoning 9": len(set(combinations(range(9), 2)) - {(0, 1)}),
    "reasoning 10": f"{0.01 * 0.9 / (0.01 * 0.9 + 0.99 * 0.1):.0%}",
    "knowledge 9": HTTPStatus(429).phrase,
    "instruction following 1": ", ".join(sorted(["pear", "fig", "apple", "mango", "date"])),
    "instruction following 2": "workstation"[::-1].upper(),
    "instruction following 4": re.sub("[aeiou]", "*", "quantized model"),
    "instruction following 5": " ".join(map(str, range(20, 9, -2))),
    "instruction following 9": len(re.findall(r"\w+", "What is the tallest mountain in Africa?")),
    "instruction following 10": "Wait, WHAT? It's Already Noon!".lower().translate(
        str.maketrans("", "", string.punctuation)
    ),
    "multilingual 7": sum(calendar.monthrange(2001, month)[1] == 31 for month in range(1, 13)),
    "multilingual 9": 87 - 29,
}


def fenced(text):
    return re.search(r"```\w+\n(.*)\n```", text, re.DOTALL)[1]


def solution(task):
    exec(fenced(TASKS[task].notes), names := {})
    return names


def test_six_categories_of_ten_prompts_with_notes_and_several_scenarios_with_follow_ups():
    assert list(Counter(task.category for task in TASKS.values()).values()) == [10] * 6
    assert all(task.notes for task in TASKS.values())
    assert [len(scenario.turns) for scenario in read_scenarios(EVALS / "arena/scenarios.toml")] == [3] * 5


@pytest.mark.parametrize("task", COMPUTED)
def test_a_computed_answer_leads_its_note(task):
    note = re.sub("^(Nothing but|In Chinese): ", "", TASKS[task].notes)
    assert re.match(rf"{re.escape(str(COMPUTED[task]))}(?!\w)", note)


@pytest.mark.parametrize("number", range(1, 6))
def test_the_code_prints_what_its_note_says(number):
    with redirect_stdout(io.StringIO()) as printed:
        exec(fenced(TASKS[f"coding {number}"].prompt), {})
    assert TASKS[f"coding {number}"].notes.endswith(f"prints:\n{printed.getvalue().strip()}")


def test_the_solutions_in_the_notes_work():
    assert solution("coding 6")["unique"]([3, 1, 3, 2, 1]) == [3, 1, 2]
    assert list(map(solution("coding 7")["balanced"], ["a{[()]}b", "", "([)]", "(", ")"])) == [True] * 2 + [False] * 3
    assert all(solution("coding 8")["leap"](year) == calendar.isleap(year) for year in range(1600, 2401))
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE orders (customer, amount)")
    database.executemany("INSERT INTO orders VALUES (?, ?)", [("a", 60), ("a", 50), ("b", 100), ("c", 500)])
    assert database.execute(fenced(TASKS["coding 9"].notes)).fetchall() == [("c", 500), ("a", 110)]
    clock = re.compile(fenced(TASKS["coding 10"].notes))
    assert all(bool(clock.match(f"{h:02}:{m:02}")) == (h < 24 and m < 60) for h in range(100) for m in range(100))
    assert "e" not in TASKS["instruction following 7"].notes.partition("For example:")[2]
