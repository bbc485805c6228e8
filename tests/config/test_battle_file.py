import re
from pathlib import Path

import pytest

from appliance.core.errors import InputError
from appliance.core.families import families_in, stated_family
from appliance.core.models import Generation
from appliance.evals.battle.rules import juror_coverage
from tests.conftest import ROOT
from tests.support.runs import settings_in

MODELS = '\n[[models]]\nmodel = "qwen-27b:q4_k_m"\n\n[[models]]\nmodel = "qwen-27b:q8_0"\n'
GOOD = 'topic = "Größen"\n' + MODELS
ENDPOINT = '[[models]]\nprovider = "openai-compatible"\nbase_url = "http://127.0.0.1:9/v1"\n'


def read(content):
    Path("my.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return settings_in(Path("my.toml"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('topik = "x"' + MODELS, "unknown key `topik`. Did you mean `topic`?"),
        (MODELS, "`topic` is missing"),
        ('topic = " "' + MODELS, "`topic` should have at least 1 character"),
        (GOOD + "temprature = 1", "`models.temprature` (entry 2). Did you mean `temperature`?"),
        (GOOD + "seed = 3", "belongs at the top of the file"),
        ("max_tokens = 5\n" + GOOD, "belongs in the table `generation`"),
        (GOOD + 'role = "judge"', "`models.role` (entry 2) should be 'both', 'answeronly', 'judgeonly'"),
        (GOOD + "[generation]\nmax_tokens = 0", "`generation.max_tokens` should be greater than or equal to 1"),
        (GOOD + '[generation]\nthinking = "no"', "`generation.thinking` should be a valid boolean"),
        (GOOD + "temperature = nan", "`models.temperature` (entry 2) should be a finite number"),
        ('method = "4.0"\n' + GOOD, "`method` should be '1.0', '2.0' or '3.0'"),
        ("questions = 100000\n" + GOOD, "`questions` should be less than or equal to 1000"),
        ('questions = "16"\n' + GOOD, "a number without quotes"),
        (GOOD.replace("q8_0", "Q4_K_M"), "another `name`"),
        (GOOD + 'role = "judgeonly"', "at least two contestants"),
        ('topic = "x"\n[models]\nmodel = "a"', "double brackets"),
        ("topic = “x”" + MODELS, "straight quotes"),
        (GOOD.encode("utf-16"), "not UTF-8"),
        (GOOD.replace("qwen-27b:q8", "qwen27b:q8"), "Did you mean `qwen-27b`?"),
        (GOOD.replace("qwen-27b:q8_0", "gone.gguf"), "(gone): There is no file gone.gguf"),
        (GOOD + ENDPOINT + 'model = "mystery"', "family of mystery cannot be told"),
        (GOOD + ENDPOINT + 'model = "gemma"\nthreads = 2', "`threads` is for local files"),
        (GOOD + ENDPOINT.replace("http://", "") + 'model = "gemma"', "write a full URL"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_wrong_file_gets_one_message_with_the_file_the_key_and_the_fix(content, message):
    with pytest.raises(InputError, match=f"^my.toml.*{re.escape(message)}"):
        read(content)


@pytest.mark.parametrize("line", ['api_key = "sk-secret"', 'api_key_env = "sk-secret"'])
def test_a_key_in_the_file_is_refused_and_not_repeated(line):
    with pytest.raises(InputError) as refusal:
        read(f'{GOOD}{ENDPOINT}model = "gemma"\n{line}')
    assert "secret" not in str(refusal.value) and "api_key_env" in str(refusal.value)


def test_a_file_as_windows_saves_it_and_people_type_it_is_the_same_battle():
    assert read("\ufeffmethod = 3.0\r\n" + GOOD.replace("\n", "\r\n") + 'role = "Both"') == read(GOOD)


def test_the_order_of_the_models_affects_nothing():
    assert read(GOOD.replace("q4_k_m", "X").replace("q8_0", "q4_k_m").replace("X", "q8_0")) == read(GOOD)


def test_generation_is_for_contestants_and_a_models_own_keys_win():
    plain, own = read(GOOD + "max_tokens = 9\nthinking = true\n[generation]\nmax_tokens = 5\ntemperature = 1").models
    assert (plain.generation, own.generation) == (Generation(5, 1.0), Generation(9, 1.0, thinking=True))
    assert (plain.judging, own.judging) == (Generation(512), Generation(512, thinking=True))


def test_questions_come_from_a_file_one_a_line():
    Path("q.txt").write_bytes("\ufeffWarum?\r\n\r\n  Wie groß? \r\nWarum?".encode())
    assert read('questions = "q.txt"\n' + GOOD).questions == ("Warum?", "Wie groß?")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.csv", 'id,prompt,category,#expected,notes\n1,"Why, then?",a,So,\n2,How?,b,Thus,\n'),
        ("q.txt", "Question\tSystem\nWhy, then?\tBe terse.\nHow?\t\n"),
        ("q.txt", "Why, then?\nHow?\n"),
        ("q.jsonl", '{"question": "Why, then?"}\n{"prompt": "How?"}\n'),
        ("q.toml", '[[questions]]\nprompt = "Why, then?"\n[[questions]]\nprompt = "How?"\n'),
    ],
)
def test_questions_come_from_a_table(name, text):
    Path(name).write_text(text)
    battle = read(f'questions = "{name}"\n{GOOD}[generation]\nsystem = "Be terse."')
    assert battle.questions == ("Why, then?", "How?")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.csv", "prompt,system,expected\nWhy?,Be terse.,So\n", "line 2: .* no `system` .* `expected` would count"),
        ("p.txt", "prompt\tsolution\nWhy?\tSo\n", "the column `solution`"),
        ("p.txt", '{"question": "Why?", "answer": "So"}\n', "`expected` would count for nothing"),
        ("p.csv", "Why?,So\n", "no header with the column prompt"),
        ("p.yaml", "- prompt: Why?\n  expected: So\n", "Save it as CSV"),
    ],
)
def test_right_answers_in_a_question_file_are_neither_sent_nor_dropped(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=message):
        read(f'questions = "{name}"\n{GOOD}')


@pytest.mark.parametrize(
    ("name", "families"),
    [
        ("DeepSeek-R1-Distill-Qwen-7B", ("deepseek", "qwen")),
        ("Meta-Llama-3.1-8B", ("llama",)),
        ("ollama/dolphin-mixtral", ("mistral",)),
        ("gemma-4-31B_q4_0-it", ("gemma",)),
        ("philosopher", ()),
    ],
)
def test_families_come_from_names(name, families):
    assert families_in(name) == families


def test_a_stated_family_meets_the_known_one():
    assert [stated_family(text) for text in ("Qwen3.5", " SmolLM2", "mine-2")] == ["qwen", "smollm", "mine-2"]


@pytest.mark.parametrize(
    "path",
    [
        path
        for path in (ROOT / "quants.toml", *sorted(ROOT.glob("examples/*.toml")))
        if "\ntopic =" in f"\n{path.read_text()}"
    ],
    ids=lambda path: path.name,
)
def test_the_shipped_battle_files_are_valid(path):
    assert len(juror_coverage(settings_in(path))) >= 3


def test_a_text_file_keeps_a_first_question_with_a_comma_and_is_refused_as_a_table_of_unknown_columns():
    file = f'questions = "q.txt"\n{GOOD}'
    Path("q.txt").write_text("Question, with a comma: why?\nHow?\n")
    assert read(file).questions == ("Question, with a comma: why?", "How?")
    Path("q.txt").write_text("input,output\nWhat is 2+2?,4\n")
    with pytest.raises(InputError, match="no header with the column prompt"):
        read(file)
