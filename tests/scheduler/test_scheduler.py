import asyncio
from collections import Counter
from pathlib import Path

import pytest

from appliance.core.backend import WorkerDied
from appliance.core.errors import OperatorError
from appliance.core.run_folder import RECORD
from appliance.core.settings import FidelitySettings, SpeedSettings
from appliance.evals.battle.method import play_battle
from appliance.scheduler.record import Record
from appliance.scheduler.rehearsal import Rehearsal, rehearse
from appliance.scheduler.scheduler import run_method
from tests.support.scripted import Killed, Scripted, battle_of, field, local, outcome, passes_audit, play, remote


def loads_of(rehearsal):
    return {name: workload.loads for name, workload in rehearsal.workloads.items()}


def keys(backend):
    return [call.key for call in backend.asked if call.phase != "warm-up"]


def request_of(call):
    is_greedy = not (call.prompt.generation.temperature or call.prompt.timed)
    return repr((call.model.name, call.prompt, None if is_greedy else call.key))


def test_a_kill_after_any_recorded_call_resumes_without_repeating_one():
    battle, clean = battle_of([*field(2), remote("r")], questions=2), Scripted()
    expected = outcome(play(battle, clean))
    requests = {call.key: request_of(call) for call in clean.asked if call.phase != "warm-up"}
    for recorded in range(len(clean.asked)):
        folder, before, after = f"run{recorded}", Scripted(kill_after=recorded), Scripted()
        with pytest.raises(Killed):
            play(battle, before, folder)
        assert outcome(play(battle, after, folder)) == expected
        asked = keys(before) + keys(after)
        assert len(asked) == len(set(asked)) and {requests[key] for key in asked} == set(requests.values())


def test_a_broken_speed_cycle_goes_on_from_a_new_warm_up():
    battle = battle_of(field(3), questions=("Why?",), speed=SpeedSettings(runs=9))
    folder, after = "run", Scripted()
    with pytest.raises(Killed):
        play(battle, Scripted(kill_after=2), folder)
    result = play(battle, after, folder)
    assert [call.phase for call in after.asked if call.model.name == "m1"][:3] == ["warm-up", "speed", "speed"]
    assert [row["n"] for row in result["speed"]] == [9, 9, 9]


@pytest.mark.parametrize("method", ["1.0", "2.0"])
@pytest.mark.parametrize("sound_jurors", [0, 1, 3, 8])
def test_eight_local_contestants_who_are_the_jury_need_at_most_50_loads(method, sound_jurors):
    backend = Scripted(lambda call: passes_audit(call) if call.model.name <= f"m{sound_jurors}" else None)
    assert sum(play(battle_of(field(8), method=method, seed=sound_jurors), backend)["model_loads"].values()) <= 50


@pytest.mark.parametrize("juror", [local, remote])
@pytest.mark.parametrize("reference", ["m1", "m3", "m5"])
def test_five_quants_with_one_outside_juror_load_each_file_at_most_5_times(juror, reference):
    models = [*field(5, family="qwen", base="qwen"), juror("outsider", role="judgeonly")]
    result = play(battle_of(models, fidelity=FidelitySettings(reference)), Scripted(shuffle=1))
    assert max(result["model_loads"].values()) <= 5 and len(result["fidelity"]) == 4


def test_a_rehearsal_counts_what_a_run_asks():
    battle, backend = battle_of(field(4), questions=5), Scripted()
    result, rehearsal = play(battle, backend), rehearse(play_battle(battle), battle.seed)
    assert rehearsal.calls_by_phase == Counter(key.split("/")[0] for key in keys(backend))
    assert loads_of(rehearsal) == result["model_loads"]


def test_a_sampled_rehearsal_counts_as_the_whole_one_does():
    battle, whole = battle_of(field(11), questions=tuple(f"Why {n}?" for n in range(70))), Rehearsal()
    sample = rehearse(play_battle(battle), battle.seed)
    run_method(play_battle(battle), battle.seed, Record(None), backend := Scripted(passes_audit), whole)
    assert sample.is_sampled and sample.calls_by_phase == whole.calls_by_phase
    assert sample.calls_by_model == pytest.approx(whole.calls_by_model, rel=0.1)
    assert sample.tokens_in == pytest.approx(whole.tokens_in, rel=0.1) and sample.tokens_out == whole.tokens_out
    assert loads_of(sample) == pytest.approx(loads_of(whole), abs=1)
    batched = [wave for workload in sample.workloads.values() for wave in workload.waves if not wave.timed]
    assert sum(wave.calls for wave in batched) == sum(not call.prompt.timed for call in backend.asked)


def test_a_rehearsal_at_the_limits_plays_a_fiftieth_of_the_calls_and_shares_them_evenly(monkeypatch):
    played, answered = [], Rehearsal.answered
    monkeypatch.setattr(Rehearsal, "answered", lambda *given, **how: played.append(answered(*given, **how)))
    rehearsal = rehearse(play_battle(battle_of(field(64), questions=1000)), 1)
    counts = [rehearsal.calls_by_phase[phase] for phase in ("answer", "duel", "grade")]
    assert counts == [64 * 1000, 1000 * 64 * 2, 64 * 1000 * 3] and len(played) < 20_000
    assert max(rehearsal.calls_by_model.values()) < 1.3 * min(rehearsal.calls_by_model.values())


class Overlapping(Scripted):
    """Notes which calls were ever in flight together."""

    def __init__(self):
        super().__init__()
        self.in_flight, self.moments = [], []

    async def _hold(self, calls):
        self.in_flight += calls
        self.moments.append(list(self.in_flight))
        await asyncio.sleep(0.001)
        self.in_flight = [call for call in self.in_flight if call not in calls]

    async def run(self, calls):
        await self._hold(calls)
        yield {call.key: self.reply_to(call) for call in calls}

    async def request(self, call):
        await self._hold([call])
        return self.reply_to(call)


def test_endpoints_work_beside_local_models_within_their_limit_but_timed_calls_run_alone():
    backend = Overlapping()
    play(battle_of([*field(2), remote("near", url="http://127.0.0.1:9/v1", concurrency=3)], questions=4), backend)
    assert any({call.model.is_local for call in moment} == {True, False} for moment in backend.moments)
    assert max(sum(not call.model.is_local for call in moment) for moment in backend.moments) == 3
    assert {len(moment) for moment in backend.moments if any(call.prompt.timed for call in moment)} == {1}


class Crashing(Scripted):
    def __init__(self, crashes_on):
        super().__init__()
        self.crashes_on = crashes_on

    async def run(self, calls):
        for number, call in enumerate(calls):
            if self.crashes_on(call):
                raise WorkerDied("Segmentation fault", {each.key for each in calls[number : number + 3]})
            yield {call.key: self.reply_to(call)}


def test_a_worker_that_dies_once_changes_nothing():
    battle, crashes = battle_of(field(3), questions=4), iter([True])
    crashing = Crashing(lambda call: call.phase == "answer" and next(crashes, False))
    assert outcome(play(battle, crashing)) == outcome(play(battle))


def test_only_the_call_that_kills_its_worker_again_fails():
    result = play(battle_of(field(3), questions=4), Crashing(lambda call: call.key == "answer/q02/m1"))
    assert [(a["model"], a["question"]) for a in result["answers"] if a["text"] is None] == [("m1", "q02")]


def test_a_worker_that_always_dies_stops_the_run_and_spoils_nothing():
    battle, folder = battle_of(field(3), questions=4, speed=SpeedSettings(runs=0)), "run"
    with pytest.raises(OperatorError, match="m2 dies whatever"):
        play(battle, Crashing(lambda call: call.model.name == "m2" and call.phase in ("answer", "consistency")), folder)
    assert outcome(play(battle, folder=folder)) == outcome(play(battle))


@pytest.mark.parametrize(("questions", "crashing"), [(1, [1]), (4, [1]), (4, [1, 2]), (6, [1, 2, 3]), (6, [4, 5, 6])])
def test_questions_that_kill_the_worker_fail_with_their_repeats_and_the_run_ends(questions, crashing):
    battle = battle_of(field(3), questions=tuple(f"Why {n}?" for n in range(1, questions + 1)))
    texts = [f"Why {n}?" for n in crashing]
    result = play(battle, Crashing(lambda call: call.model.name == "m1" and call.prompt.messages[-1].text in texts))
    failed = Counter((a["model"], a["question"]) for a in result["answers"] + result["repeats"] if a["text"] is None)
    assert failed == {("m1", f"q{n:02}"): 4 if n <= 2 else 1 for n in crashing}


def test_a_whole_phase_that_kills_the_worker_stops_the_run_only_once():
    battle, folder = battle_of(field(3), questions=12), "run"
    with pytest.raises(OperatorError, match="answers a very short call"):
        play(battle, Crashing(lambda call: call.model.name == "m2" and call.phase == "attack"), folder)
    result = play(battle, Crashing(lambda call: call.model.name == "m2" and call.phase == "attack"), folder)
    assert {c["attacker"] for c in result["challenges"] if c["attack"] is None} == {"m2"}


def test_a_worker_that_answers_nothing_stops_every_attempt_and_fails_no_call():
    battle, folder = battle_of(field(3), questions=1), "run"
    for _ in range(2):
        with pytest.raises(OperatorError, match="m2 dies whatever it is asked"):
            play(battle, Crashing(lambda call: call.model.name == "m2"), folder)
    with Record(Path(folder, RECORD), write=False) as record:
        assert not any(call.reply.failure for call in record.calls())


def test_the_next_model_is_read_ahead_but_never_during_a_timed_call():
    class Choice(Scripted):
        reading, read = False, frozenset()

        async def read_ahead(self, model):
            self.reading, self.read = True, self.read | {model.name}
            try:
                await asyncio.Event().wait()
            finally:
                self.reading = False

        async def run(self, calls):
            await asyncio.sleep(0)
            assert not (calls[0].prompt.timed and self.reading)
            async for replies in super().run(calls):
                yield replies

    play(battle_of(field(3), questions=2), backend := Choice())
    assert backend.read == {"m1", "m2", "m3"}
