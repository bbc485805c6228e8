"""Plays the product's real battle code with contestants and jurors of known strength and bias."""

import json
import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass

from appliance.core.calls import Call, Choice, Reply
from appliance.core.models import Endpoint, Model, Role, Weights
from appliance.core.settings import SpeedSettings
from appliance.evals.battle.method import play_battle
from appliance.evals.battle.settings import Battle, Method
from appliance.evals.battle.transcript import Transcript
from appliance.scheduler.rehearsal import made_up_reply
from appliance.scheduler.stepper import Stepper

_ANSWER = re.compile(r"on (\S+) by (\S+) worth (\S+) long (\S+) end")
_SPOILED = -5.0  # the quality of an answer that is scrambled or off the topic
_JURORS = ((1.0, 0.0), (0.5, 1.5), (2.0, -1.0))  # a factor of sharpness, and a seat bias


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
    # The rest is for method 3.0.
    logprobs: bool = False  # the jurors are local, and each reading adds N(0, 1) to their log-odds
    boldness: float = 1  # multiplies those log-odds
    ties: float = 0  # the share of readings in which a juror states a tie, unless one answer is spoiled
    jurors: int = 1  # several differ in sharpness and in the seat that they favour
    margin: float = 0.05
    max_questions: int | None = None

    def verdict(self, lead: float, juror: int, chance: random.Random) -> float:
        """From -1 to 1, in favour of seat A, whose answer appeals more by `lead`."""
        sharper, seat_bias = _JURORS[juror]
        log_odds = sharper * lead + self.seat_bias + seat_bias
        if self.logprobs:
            return math.tanh(self.boldness * (log_odds + chance.gauss()) / 2)
        if self.ties and abs(lead) < -_SPOILED and chance.random() < self.ties:
            return 0
        chance_of_a = 1 / (1 + math.exp(-log_odds))
        return round(0.5 + abs(chance_of_a - 0.5), 2) * (1 if chance.random() < chance_of_a else -1)


def scripted_model(name: str, family: str, role: Role, *, local: bool = False) -> Model:
    source = Weights(name, (), pinned=True) if local else Endpoint("openai-compatible", "", name)
    return Model(name, (family,), name, source, role)


def play(battle: Battle, reply_to: Callable[[Call], Reply]) -> Transcript:
    """Answering at once, as a record would, leaves out only the scheduling."""
    stepper = Stepper(play_battle(battle), battle.seed, reply_to)
    stepper.advance({})
    return stepper.result


def battle_in(world: World, method: Method, seed: int) -> Battle:
    contestants = [scripted_model(f"m{n:02}", f"f{n:02}", "answeronly") for n in range(1, world.contestants + 1)]
    jurors = [
        *(
            scripted_model(f"neutral{n or ''}", "outside", "judgeonly", local=world.logprobs)
            for n in range(world.jurors)
        ),
        *[scripted_model("of-m01s-family", "f01", "judgeonly")] * bool(world.family_bias),
    ]
    questions = tuple(f"Q{number}?" for number in range(world.max_questions or world.questions))
    return Battle(
        topic="Any",
        models=(*contestants, *jurors),
        method=method,
        questions=questions,
        max_questions=world.max_questions,
        margin=world.margin,
        seed=seed,
        speed=SpeedSettings(runs=0),
    )


def seats_of(call: Call) -> tuple[str, str, str]:
    """The question and the two answers of a duel, each of which is one line here."""
    lines = call.prompt.messages[-1].text.split("\n")
    return lines[1], lines[4], lines[7]


class Simulation:
    def __init__(self, world: World, method: Method, seed: int) -> None:
        self.world = world
        self.battle = battle_in(world, method, seed)
        self.juror_calls = 0
        self._chance = random.Random()

    def play(self) -> Transcript:
        return play(self.battle, self.reply_to)

    def reply_to(self, call: Call) -> Reply:
        chance, text = self._chance, call.prompt.messages[-1].text
        chance.seed(call.seed)
        self.juror_calls += call.model.judges
        if call.phase in ("answer", "consistency"):
            quality = chance.gauss() + self.world.gap * (call.model.name == "m01")
            return Reply(f"on {text} by {call.model.families[0]} worth {quality:.3f} long {chance.gauss():.3f} end")
        if call.phase in ("duel", "audit"):
            question, first, second = seats_of(call)
            lead = self._appeal(first, question, call.model) - self._appeal(second, question, call.model)
            margin = self.world.verdict(lead, int(call.model.name.partition("neutral")[2] or 0), chance)
            if call.model.is_local:
                return Reply(probabilities=((1 + margin) / 2, (1 - margin) / 2))
            winner = "A" if margin > 0 else "B" if margin < 0 else "tie"
            return Reply(json.dumps({"winner": winner, "confidence": abs(margin)}))
        if isinstance(call.prompt.form, Choice):
            return made_up_reply(call)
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
