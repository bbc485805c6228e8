"""Every schema that a run can send, against llama.cpp's own parser."""

import ast
import importlib
import json
import pkgutil
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance import evals
from appliance.backends.llama.grammar import grammar_for
from appliance.backends.llama.sampling import Grammar
from appliance.core.calls import Reply
from appliance.core.documents import MAX_MODELS, MAX_QUESTIONS
from appliance.evals.judging.verdicts import Structured, object_schema, schema_of
from appliance.scheduler.own_calls import checks_for
from tests.conftest import ROOT
from tests.support.arenas import JUDGES, arena_of
from tests.support.scripted import Killed, Scripted, battle_of, field, local, play, remote
from tests.support.sequences import END_OF_TURN, formatter_with, generate, sequence_of


@cache
def tiny_formatter():
    return formatter_with(add_space=False)


def accepts(schema, value):
    vocabulary = tiny_formatter().vocabulary
    grammar = Grammar(vocabulary, grammar_for(schema))
    for token in [*vocabulary.encode_continuation(json.dumps(value, ensure_ascii=False)), END_OF_TURN]:
        if not len(grammar.allowed(np.array([token]))):
            return False
        grammar.accept(token)
    return True


def extreme(schema, end):
    """The value with every length and number at its "min" or its "max"."""
    match schema:
        case {"enum": values}:
            return values[0]
        case {"type": "object"}:
            return {name: extreme(each, end) for name, each in schema["properties"].items()}
        case {"type": "array"}:
            return [extreme(schema["items"], end)] * schema.get(f"{end}Items", 2)
        case {"type": "string"}:
            return "é" * schema.get(f"{end}Length", 2)
    return schema.get(f"{end}imum", True)


def holds(schema):
    return accepts(schema, extreme(schema, "min")) and accepts(schema, extreme(schema, "max"))


def schemas_in(calls):
    forms = (call.prompt.form for call in calls)
    return list({json.dumps(form): form for form in forms if isinstance(form, dict)}.values())


@pytest.mark.parametrize("contestants", [2, 3])
def test_proposals_of_every_size_have_a_grammar(contestants):
    def until_the_vote(call):
        if call.phase == "vote":
            raise Killed

    calls = []
    for questions in (*range(1, 25), 40, MAX_QUESTIONS):
        backend = Scripted(until_the_vote)
        with pytest.raises(Killed):
            play(battle_of([*field(contestants), local("z", role="judgeonly")], questions=questions), backend)
        calls += backend.asked
    schemas = schemas_in(calls)
    assert {schema["properties"]["questions"]["maxItems"] for schema in schemas} == set(range(1, 9))
    assert all(map(holds, schemas))


@pytest.mark.parametrize("contestants", [3, MAX_MODELS - len(JUDGES)])
def test_an_arenas_forms_have_a_grammar_up_to_the_largest_field(contestants):
    def most_aspects(call):
        return Reply(json.dumps({"aspects": [f"aspect {n}" for n in range(9)]})) if call.phase == "aspects" else None

    play(arena_of(field(contestants, remote, role="answeronly"), turns=1), backend := Scripted(most_aspects))
    assert {"live", "panel", "aspects", "misses"} <= {call.phase for call in backend.asked}
    assert all(map(holds, schemas_in(backend.asked)))


def test_every_form_of_every_method_and_the_engines_check_have_a_grammar():
    for module in pkgutil.walk_packages(evals.__path__, "appliance.evals."):
        importlib.import_module(module.name)
    forms = Structured.__subclasses__()
    for form in forms:
        forms += form.__subclasses__()
    assert {"Verdict", "Grade", "_Ruling", "_Written", "_Finding"} <= {form.__name__ for form in forms}
    assert all(holds(schema_of(form)) for form in forms)
    assert all(holds(call.prompt.form) for call in checks_for(remote("it")) if call.prompt.form)


def test_no_schema_is_made_where_the_tests_above_do_not_look():
    """A form that is a class is found by itself. One that is made while a method runs needs a test of its extremes."""

    def makes_schema(node):
        if isinstance(node, ast.Dict):
            return any(getattr(key, "value", None) == "properties" for key in node.keys)
        return isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("object_schema", "create_model")

    sources = (ROOT / "appliance").rglob("*.py")
    makers = [path.name for path in sources for node in ast.walk(ast.parse(path.read_text())) if makes_schema(node)]
    assert sorted(makers) == ["jury.py", "own_calls.py", "questions.py", "verdicts.py", "verdicts.py"]


def bounds(most):
    return st.lists(st.integers(0, most), min_size=2, max_size=2).map(sorted)


def list_of(item, fewest, most):
    return {"type": "array", "items": item, "minItems": fewest, "maxItems": most}


TEXTS = bounds(600).map(lambda ends: {"type": "string", "minLength": ends[0], "maxLength": ends[1]})
NUMBERS = bounds(100).map(lambda ends: {"type": "integer", "minimum": ends[0], "maximum": ends[1]})
RECORDS = st.dictionaries(st.text('a"\\é ', max_size=3), TEXTS | NUMBERS, min_size=1, max_size=2).map(object_schema)


@given(TEXTS | NUMBERS | RECORDS, bounds(9))
def test_a_list_of_anything_is_held_to_its_bounds(item, ends):
    schema, value = list_of(item, *ends), extreme(item, "min")
    assert holds(schema) and not accepts(schema, [value] * (ends[1] + 1))
    assert not ends[0] or not accepts(schema, [value] * (ends[0] - 1))


def test_a_string_is_held_to_its_bounds():
    schema = list_of({"type": "string", "minLength": 8, "maxLength": 500}, 8, 8)
    assert [accepts(schema, ["x" * length] * 8) for length in (7, 8, 500, 501)] == [False, True, True, False]


@pytest.mark.parametrize(
    ("schema", "reason"),
    [(list_of({"type": "boolean"}, 3000, 3000), "llama.cpp refuses its grammar"), ({"type": "null"}, "no grammar for")],
)
def test_a_schema_that_cannot_be_kept_fails_its_call_with_the_reason(schema, reason):
    reply, _ = generate(sequence_of(tiny_formatter(), form=schema), tiny_formatter().vocabulary, "[")
    assert reason in reply.failure
