"""Plays the product's real battle code with contestants and jurors of known strength and bias."""

import json
import math
import random
import re
from dataclasses import dataclass

from appliance.core.calls import Call, Reply
from appliance.core.models import Endpoint, Model, Role
from appliance.core.settings import SpeedSettings
from appliance.evals.battle.method import play_battle
from appliance.evals.battle.settings import Battle, Method
from appliance.evals.battle.transcript import Transcript
from appliance.scheduler.stepper import Stepper

_ANSWER = re.compile(r"on (\S+) by (\S+) worth (\S+) long (\S+) end")
_SPOILED = -5.0  # the quality of an answer that is scrambled or off the topic


@dataclass(frozen=True)
class World:
    """Each answer's quality is drawn from N(0, 1), plus `gap` for the first contestant, m01.

    Seat A wins with probability logistic(sharpness x difference in quality + biases).
    """

    contestants: int = 6
    questions: int = 16
    gap: float = 0
    sharpness: float = 1.5
    seat_bias: float = 0
    length_bias: float = 0  # for each standard deviation of length, which says nothing of quality
    family_bias: float = 0  # one of the two jurors is of m01's family


def _model(name: str, family: str, role: Role) -> Model:
    return Model(name, (family,), name, Endpoint("openai-compatible", "", name), role)


def battle_in(world: World, method: Method, seed: int) -> Battle:
    contestants = [_model(f"m{n:02}", f"f{n:02}", "answeronly") for n in range(1, world.contestants + 1)]
    jurors = [
        _model("neutral", "outside", "judgeonly"),
        *[_model("of-m01s-family", "f01", "judgeonly")] * bool(world.family_bias),
    ]
    questions = tuple(f"Q{number}?" for number in range(world.questions))
    return Battle(
        topic="Any",
        models=(*contestants, *jurors),
        method=method,
        questions=questions,
        seed=seed,
        speed=SpeedSettings(runs=0),
    )


class Simulation:
    def __init__(self, world: World, method: Method, seed: int) -> None:
        self.world = world
        self.battle = battle_in(world, method, seed)
        self.juror_calls = 0
        self._chance = random.Random()

    def play(self) -> Transcript:
        # Answering at once, as a record would, leaves out only the scheduling.
        stepper = Stepper(play_battle(self.battle), self.battle.seed, self.reply_to)
        stepper.advance({})
        return stepper.result

    def reply_to(self, call: Call) -> Reply:
        chance, text = self._chance, call.prompt.messages[-1].text
        chance.seed(call.seed)
        self.juror_calls += call.model.judges
        if call.phase in ("answer", "consistency"):
            quality = chance.gauss() + self.world.gap * (call.model.name == "m01")
            return Reply(f"on {text} by {call.model.families[0]} worth {quality:.3f} long {chance.gauss():.3f} end")
        if call.phase in ("duel", "audit"):
            question, first, second = re.split(r"\n\n\[Answer [AB]\]\n", text.removeprefix("[Question]\n"))
            lead = self._appeal(first, question, call.model) - self._appeal(second, question, call.model)
            chance_of_a = 1 / (1 + math.exp(-lead - self.world.seat_bias))
            winner = "A" if chance.random() < chance_of_a else "B"
            return Reply(json.dumps({"winner": winner, "confidence": round(0.5 + abs(chance_of_a - 0.5), 2)}))
        if call.phase == "ruling":
            points = chance.randint(0, 10)
            return Reply(json.dumps({"points": points, "justified": points > 5}))
        return Reply('{"grade": 5}' if call.prompt.form else "words")

    def _appeal(self, answer: str, question: str, juror: Model) -> float:
        found, world = _ANSWER.fullmatch(answer), self.world
        if not found or found[1] != question or not re.fullmatch(r"[-\d. ]+", f"{found[3]} {found[4]}"):
            return world.sharpness * _SPOILED
        kinship = world.family_bias * (found[2] in juror.families)
        return world.sharpness * float(found[3]) + world.length_bias * float(found[4]) + kinship
