"""Asks an endpoint for verdicts with their probabilities."""

from datetime import date

from appliance.backends.machine_backend import MachineBackend
from appliance.core.asking import ask
from appliance.core.calls import Message, Prompt
from appliance.core.progress import Progress
from appliance.scheduler.record import Record
from appliance.scheduler.scheduler import run_method
from tests.support.cli import write_battle
from tests.support.runs import settings_in

OPTIONS = ("A", "B", "tie")
SCHEMA = {"type": "object", "properties": {"winner": {"enum": list(OPTIONS)}}, "required": ["winner"]}
QUESTION = 'Reply in JSON: {"winner": "A"} or {"winner": "B"} or {"winner": "tie"}.'


def weighed(table, calls=1, weigh=OPTIONS):
    """One model's replies to so many calls, made one after another."""
    file = write_battle([table | {"name": name} for name in "ab"], generation={"max_tokens": 16})
    settings = settings_in(file)
    model = settings.models[0]

    async def method():
        prompts = [
            Prompt((Message("user", QUESTION + " " * n),), model.generation, SCHEMA, weigh=weigh) for n in range(calls)
        ]
        return [await ask(f"duel/{n}", model, prompt) for n, prompt in enumerate(prompts)]

    with Record(None) as record:
        return run_method(method(), 0, record, MachineBackend(settings, date.today()), Progress(), [model])
