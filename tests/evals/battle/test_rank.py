import json
from pathlib import Path

import pytest
import tomli_w

from appliance.core.errors import InputError
from appliance.evals.battle.rank import rank_duels, read_duel_file
from appliance.render.data import as_json
from tests.support.cli import appliance, appliance_json
from tests.support.scripted import battle_of, field, play

CLEAN = "a,b,winner,question\nx,y,a,1\ny,Größe,tie,1\nGröße,x,b,2\nx,y,b,2\n"


def ranked(text, method="2.0"):
    Path("duels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return ranking_in("duels.csv", method)


def ranking_in(name, method="2.0"):
    return json.loads(as_json(rank_duels(read_duel_file(Path(name)), method)))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        "My duels;;;\n\n" + CLEAN.replace(",", ";").replace("1\n", "1\n;;;\n\n"),
        CLEAN.replace(",", "\t").replace("a\tb\twinner", "Model A\tModel B\tWinner"),
        CLEAN.replace(",", ", ").replace(" a,", " A,").replace("tie", '"TIE"'),
        "question_id,note,winner,model_b,model_a\n"
        "1,,model_a,y,x\n1,,tie (bothbad),Größe,y\n2,,model_b,x,Größe\n2,,model_b,y,x",
        "a,b,winner,question\nx,y,x,1\ny,Größe,draw,1\nGröße,X,x,2\nx,y,Y,2\n",
    ],
)
def test_a_file_as_spreadsheets_save_it_gives_the_clean_result(text):
    result, clean = ranked(text), ranked(CLEAN)
    for key in ("ranking", "pairs"):
        assert [{**row, "strength_interval": 0} for row in result[key]] == [
            pytest.approx({**row, "strength_interval": 0}) for row in clean[key]
        ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n" + CLEAN + "\nx,y,z,3", "line 8: the winner 'z' is unknown"),
        (CLEAN + "x,X,a,3", "line 6: 'x' duels itself"),
        (CLEAN + "x,y", "line 6: the question is empty"),
        (CLEAN + ",y,a,3", "line 6: a model's name is missing"),
        ("a,b,winner\nB,A,A", "line 2: the winner 'A' could be a seat or a model's name"),
        (CLEAN + "x,y,a,Why, then?", "line 6: it has too many cells"),
        ("a,b,winner,count\nx,y,a,30\nx,y,b,2", "line 2: the column `count`"),
        ("x,y,a\n", "no header"),
        ("a,b,winner\n\n", "no duels"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        ranked(text)


def with_notes(rows, notes):
    return "a,b,winner,note\n" + "".join(f"x,y,{'ab'[n > 10]},{notes.get(n, '')}\n" for n in range(1, rows + 1))


@pytest.mark.parametrize(
    ("rows", "notes", "line"),
    [
        (40, {10: '"good enough'}, 11),
        (40, {10: '"good enough', 30: '"poor'}, 11),
        (40, {10: '"good enough', 30: '"poor, really"'}, 11),
        (40, {10: '"good enough', 30: 'off by 5"'}, 11),
        (40, {10: '"good enough', 11: 'or so"'}, 11),
        (900, {3: '"two\r\nlines"', 600: '"and\ntwo"', 700: '"good enough'}, 703),
    ],
)
def test_an_open_quote_loses_no_duel_silently(rows, notes, line):
    with pytest.raises(InputError, match=f"line {line}: .* Check its quotes"):
        ranked(with_notes(rows, notes))


def test_notes_may_hold_quotes_commas_and_lines():
    assert ranked(with_notes(40, {5: '5" short', 10: '"good,\nx, y, and, so"', 20: '"a ""b"""'}))["duels"] == 40


def test_duels_come_in_every_format_and_a_prompt_column_stands_for_the_question():
    rows = [dict(zip(("model_a", "model_b", "winner", "prompt"), r.split(","), strict=True)) for r in CLEAN.split()[1:]]
    Path("d.jsonl").write_text("\n".join(json.dumps(row | {"turns": [1]}) for row in rows))
    Path("d.json").write_text(json.dumps(rows, indent=1))
    Path("d.toml").write_text(tomli_w.dumps({"duels": rows}))
    for name in ("d.jsonl", "d.json", "d.toml"):
        assert ranking_in(name) == ranked(CLEAN)


@pytest.mark.parametrize(("rows", "best"), [("B,A,A\nC,A,A\nB,C,C", "A"), ("B,A,a\nC,A,b\nB,C,a", "B")])
def test_models_called_a_and_b_are_read_as_the_other_rows_show(rows, best):
    assert ranked("a,b,winner\n" + rows)["ranking"][0]["model"] == best


@pytest.mark.parametrize("method", ["1.0", "2.0"])
@pytest.mark.parametrize(
    ("rows", "sentence"),
    [
        ("x,y,a\n", "No measurable difference"),
        ("x,y,tie\n" * 30, "No measurable difference"),
        ("x,y,a\ny,z,a\n" * 30, "x wins"),
        ("x,y,a\nv,w,a\n" * 30, "never met"),
    ],
    ids=["a single duel", "only ties", "unbeaten and winless", "groups that never met"],
)
def test_odd_fields_get_a_finite_true_statement(rows, sentence, method):
    Path("duels.csv").write_text("a,b,winner\n" + rows)
    result = appliance_json("rank", "duels.csv", "--method", method)
    assert sentence in " ".join(result["conclusion"]) and (result["winner"] is not None) == ("wins" in sentence)


@pytest.mark.parametrize("method", ["1.0", "2.0"])
def test_a_battles_duels_get_the_battles_strengths(method):
    battle = play(battle_of(field(5), method=method))
    rows = [f"{duel['a']},{duel['b']},{duel['winner']},{duel['question']}" for duel in battle["duels"]]
    result = ranked("\n".join(["a,b,winner,question", *rows]), method)
    for key in ("strength", "se"):
        assert {r["model"]: r[key] for r in result["ranking"]} == pytest.approx(
            {r["model"]: r[key] for r in battle["ranking"]}
        )
    assert "Bracket" in appliance("rank", "duels.csv").stdout
