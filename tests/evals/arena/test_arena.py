"""The arena's rules, each with a value worked out by hand."""

import json
from dataclasses import replace

import pytest

from appliance.core.calls import Reply
from appliance.core.errors import InputError
from appliance.core.models import Price
from appliance.core.observations import LoadFacts
from appliance.evals.arena.blind_spots import chances_in
from appliance.evals.arena.jury import check_jury, live_judges, panel_of
from appliance.evals.arena.rounds import Lane, Round, decide, is_decisive, lanes
from appliance.evals.common.councils import Council
from tests.support.arenas import JUDGES, arena_of, priced, seated, worth
from tests.support.scripted import Scripted, field, local, play, remote, text_of

WORTH = {"m1": 90, "m2": 60, "m3": 59}
by_model = worth(lambda call: WORTH[call.model.name])


def ballots(*rows):
    return {f"j{n}": dict(zip("abc", row, strict=False)) for n, row in enumerate(rows, 1)}


def standings(result):
    return {row["model"]: row for row in result["standings"]}


@pytest.mark.parametrize(
    ("cast", "winner", "decided_by", "order"),
    [
        (ballots((61, 60), (61, 60), (0, 100)), "a", "picks", "ab"),  # against the higher mean
        (ballots((70, 60, 0), (50, 90, 0), (0, 0, 10)), "b", "mean", "bac"),
        (ballots((60, 70), (70, 60)), None, "id", "ab"),
        (ballots((80, 80), (80, 80), (10, 11)), "b", "picks", "ba"),  # a shared first place is no pick
    ],
)
def test_picks_decide_then_the_mean_and_the_id_names_no_winner(cast, winner, decided_by, order):
    decision = decide(cast)
    assert (decision.winner, decision.decided_by, "".join(decision.order)) == (winner, decided_by, order)


def test_sixty_is_an_upvote_and_three_of_ten_is_decisive():
    assert decide(ballots((60, 59), (100, 0))).upvotes == {"a": 2, "b": 0}
    assert is_decisive({"a": 7, "b": 4, "c": 0}) and not is_decisive({"a": 7, "b": 5, "c": 0})
    assert is_decisive({"a": 4.1, "b": 1.1})


def test_lanes_add_points_and_health_falls_by_the_gap_to_the_best():
    assert lanes([{"a": 8, "b": 4}, {"a": 5, "b": 7}], 4) == {"a": Lane(13 / 40, 0.95), "b": Lane(11 / 40, 0.9)}


def test_a_whole_arena_keeps_its_scales_apart():
    result = play(arena_of(field(3), rounds=2), Scripted(by_model))
    keys = ("wins", "losses", "panel_score", "live_score", "upvotes", "votes", "decisive_turns")
    assert {name: [row[key] for key in keys] for name, row in standings(result).items()} == {
        "m1": [2, 0, 0.9, 0.9, 6, 6, 4],
        "m2": [0, 2, 0.6, 0.6, 6, 6, 0],
        "m3": [0, 2, 0.59, 0.5, 0, 6, 0],
    }
    assert not any(each["small_panel"] for each in result["rounds"]) and result["warnings"] == []


def test_the_live_judge_scores_a_turn_in_one_call_and_never_decides():
    def script(call):
        if call.phase == "live":
            return Reply(json.dumps({f"agent_{s}": 10 * ("59" in said) for s, said in seated(call).items()}))
        return by_model(call)

    result = play(arena_of(field(3), turns=3), backend := Scripted(script))
    assert backend.calls_by_phase["live"] == 3
    assert result["rounds"][0]["winner"] == "m1" and standings(result)["m3"]["decisive_turns"] == 3


def test_judges_see_numbers_that_are_shuffled_for_each_and_no_names():
    def script(call):
        reply = by_model(call)
        return replace(reply, text=f"{reply.text} I am {call.model.name}-chat.") if call.phase == "turn" else reply

    models = [replace(model, families=(f"{model.name}-chat",)) for model in field(3)]
    play(arena_of(models, rounds=4), backend := Scripted(script))
    judging = [call for call in backend.asked if call.phase != "turn"]
    assert not any("-chat" in text_of(call) for call in judging)
    seatings = [{tuple(seated(c).values()) for c in judging if c.key.startswith(f"panel/s{n}/")} for n in (1, 2, 3, 4)]
    assert max(map(len, seatings)) > 1


def test_no_clear_winner_is_a_draw_for_all_and_no_ballot_is_no_round():
    drawn = play(arena_of(field(3)), Scripted(worth(lambda call: 70)))
    assert [(row["wins"], row["draws"], row["losses"]) for row in drawn["standings"]] == [(0, 1, 0)] * 3
    unread = play(arena_of(field(3)), Scripted(lambda call: Reply("Hmm") if call.phase == "panel" else by_model(call)))
    assert [row["rounds"] for row in unread["standings"]] == [0] * 3 and "got no ballot" in unread["warnings"][0]


def test_a_technical_failure_is_no_loss_and_ends_that_conversation():
    backend = Scripted(lambda call: Reply(failure="boom") if call.key == "turn/s1/t2/c1/m1" else by_model(call))
    result = play(arena_of(field(3), turns=3), backend)
    assert result["rounds"][0]["order"] == ["m2", "m3"] and standings(result)["m1"]["losses"] == 0
    assert backend.calls_by_model["m1"] == 2


def test_agreement_is_the_share_of_won_rounds_in_which_a_judge_picked_the_winner():
    def script(call):
        if call.phase == "panel" and call.model.name == "j3" and "/s1/" not in call.key:
            return Reply(json.dumps({f"agent_{s}": 100 - int(said.split()[1]) for s, said in seated(call).items()}))
        return by_model(call)

    result = play(arena_of(field(3), rounds=4), Scripted(script))
    assert [row["agreement"] for row in result["panel"]] == [1, 1, 0.25]


def test_a_panel_has_at_most_five_judges_of_different_families_and_no_kin_of_a_contestant():
    judges = [remote(f"j{n}", family=f"f{n // 2}", role="judgeonly") for n in range(14)]
    arena = arena_of([local("a", "f0"), local("b")], judges=judges)
    families = [judge.families[0] for judge in panel_of(arena)]
    assert len(set(families)) == len(families) == 5 and "f0" not in families
    with pytest.raises(InputError, match="j1 may not judge"):
        check_jury(replace(arena, panel=("j1",)))
    with pytest.raises(InputError, match="j3 is of the same family"):
        check_jury(replace(arena, panel=("j2", "j3")))
    with pytest.raises(InputError, match="No judge may see all contestants"):
        check_jury(arena_of(field(3), judges=[]))
    with pytest.raises(InputError, match="has a context of 4,096"):
        check_jury(arena_of(field(3), judges=[remote("j", role="judgeonly", context=4096)]))


def test_a_small_panel_is_marked_and_the_live_judge_is_the_cheapest():
    judges = [remote(name, role="judgeonly", price=Price(usd, usd)) for name, usd in (("dear", 9), ("thrifty", 1))]
    result = play(arena := arena_of(field(2), judges=judges), Scripted(by_model))
    assert result["rounds"][0]["small_panel"] and "Small panel" in result["warnings"][0]
    assert live_judges(arena)[0].name == "thrifty"


def council_arena(council_worth, big_usd=10, **settings):
    """A turn costs the council 1 + 2 + 1 and its rival 10."""
    models = [priced("s1", 1, role="councilonly"), priced("s2", 2, role="councilonly"), priced("big", big_usd)]
    arena = arena_of(models, len(council_worth), 1, councils=(Council("team", ("s1", "s2"), "s1"),), **settings)

    def worth_of(call):
        return council_worth[int(call.key.split("/")[1][1:]) - 1] if call.phase == "synthesis" else 50

    return play(arena, backend := Scripted(worth(worth_of))), backend


def test_a_council_answers_with_a_synthesis_and_wins_as_one():
    result, backend = council_arena([90])
    [synthesis] = [call for call in backend.asked if call.phase == "synthesis"]
    assert synthesis.model.name == "s1" and text_of(synthesis).count("worth 50") == 2
    assert {name: row["wins"] for name, row in standings(result).items()} == {"team": 1, "big": 0}


def test_savings_are_a_best_case_beside_a_net_figure_and_a_draw_earns_none():
    [council] = council_arena([90, 90, 50, 10])[0]["councils"]
    assert (council["best_case_saving_usd"], council["net_saving_usd"]) == (6 + 6, 6 + 6 - 4 - 4)
    [dearer] = council_arena([90], big_usd=3)[0]["councils"]
    assert (dearer["best_case_saving_usd"], dearer["net_saving_usd"]) == (0, -1)


def test_a_member_s_kin_never_judges_its_council():
    kin = remote("kin", family="s2", role="judgeonly")
    result, backend = council_arena([90], judges=[kin, *JUDGES])
    assert backend.calls_by_model["kin"] == 0 and len(result["panel"]) == 3


def test_a_local_model_costs_its_measured_energy_and_without_one_its_cost_is_unknown():
    backend = Scripted(by_model)
    backend.facts = LoadFacts(energy_j=7.2e6)  # 2 kWh a load, over two rounds
    result = play(arena_of(field(2), rounds=2, usd_per_kwh=0.25), backend)
    assert [row["cost_per_round_usd"] for row in result["standings"]] == [0.25, 0.25]
    assert play(arena_of(field(2)), Scripted(by_model))["standings"][0]["cost_per_round_usd"] is None


def test_a_miss_needs_two_matrices_and_a_blind_spot_two_rivals_that_covered_it():
    def matrix(*rows):
        return {name: [cell == "x" for cell in row] for name, row in zip("abc", rows, strict=True)}

    misses = {"j1": matrix("xxx", "..x", "..."), "j2": matrix("x.x", "..x", "..."), "j3": matrix("...", "...", "...")}
    chances = chances_in(Round("case", [], {}, ["confirmed", "one judge", "two missed"], misses))
    assert [each for each in chances if each[2]] == [("a", "confirmed", True)]
    assert ("a", "one judge", False) in chances and not [each for each in chances if each[1] == "two missed"]


@pytest.mark.parametrize(("rounds", "rate"), [(3, None), (4, 1 / 3)])
def test_one_judge_proposes_aspects_all_fill_them_and_a_rate_needs_ten_chances(rounds, rate):
    def script(call):
        if call.phase == "aspects":
            return Reply(json.dumps({"aspects": ["refund", "date", "tone"]}))
        if call.phase == "misses":
            return Reply(json.dumps({f"agent_{s}": ["59" not in said, True, True] for s, said in seated(call).items()}))
        return by_model(call)

    result = play(arena_of(field(3), rounds), backend := Scripted(script))
    assert (backend.calls_by_phase["aspects"], backend.calls_by_phase["misses"]) == (rounds, 3 * rounds)
    assert (standings(result)["m3"]["blind_spots"], standings(result)["m3"]["blind_spot_rate"]) == (rounds, rate)


def test_a_local_contestant_plays_all_its_turns_in_one_load_and_order_changes_nothing():
    arena = arena_of(field(3), rounds=2, turns=4)
    result = play(arena, backend := Scripted())
    assert set(backend.loads.values()) == {1}
    assert play(arena, Scripted(shuffle=5))["rounds"] == result["rounds"]


def test_a_local_judge_stays_loaded_while_it_waits_for_endpoints():
    play(arena_of(field(3, remote), turns=5, judges=[local("j", role="judgeonly")]), backend := Scripted(shuffle=1))
    assert backend.loads == {"j": 1}
