"""Runs against endpoints within the test's process, and tricks for their stand-ins."""

from datetime import date

from appliance.backends.machine_backend import MachineBackend
from appliance.core.asking import ask
from appliance.core.calls import Message, Prompt
from appliance.core.progress import Progress
from appliance.scheduler.record import Record
from appliance.scheduler.scheduler import run_method
from tests.support.chat import delta, stream
from tests.support.cli import write_battle
from tests.support.runs import run_here, settings_in

PRICE = {"input": 1.0, "output": 10.0}  # a stand-in's reply of 100 and 10 tokens costs 0.0002


def battle(models, **settings):
    return run_here(write_battle(models, **settings))


def answer_of(table, *turns, max_tokens=16):
    """One contestant's reply, after its checks. The turns are the user's and its own, by turns."""
    file = write_battle([table | {"name": name} for name in "ab"], generation={"max_tokens": max_tokens})
    settings = settings_in(file)
    model = settings.models[0]
    messages = tuple(Message(("user", "assistant")[n % 2], text) for n, text in enumerate(turns or ["Why?"]))
    with Record(None) as record:
        asking = ask("answer/1", model, Prompt(messages, model.generation))
        return run_method(asking, 0, record, MachineBackend(settings, date.today()), Progress(), [model])


def trio(server, **keys):
    return [server.model(name, **keys) for name in "abc"]


def sending(status, body, headers=None):
    return lambda exchange: exchange.send(status, body, headers)


def streaming(*events):
    return lambda exchange: stream(exchange, events)


def when(condition, answer):
    return lambda exchange, body: bool(condition(body)) and (answer(exchange) or True)


def is_answer_of_a(body):
    return body["model"] == "a" and "Answer the question" in body["messages"][0]["content"]


def writing(words, thoughts=0, *, shown="apart", per_piece=1):
    """A model that thinks so many tokens and then writes so many, as far as the request's limit lets it."""

    def answer(exchange):
        limit = exchange.body.get("max_tokens") or exchange.body["max_completion_tokens"]
        inline = ["hm "] * (thoughts - 1) + ["</think>"] if thoughts and shown == "inline" else []
        apart = 0 if inline else min(thoughts, limit)
        text = [*inline, *["word "] * words][: limit - apart]
        usage = {"prompt_tokens": 100, "completion_tokens": apart + len(text)}
        if shown == "counted":
            usage["completion_tokens_details"] = {"reasoning_tokens": apart}
        events = [delta(reasoning="hm ")] * (apart if shown == "apart" else 0)
        events += [delta(content="".join(text[n : n + per_piece])) for n in range(0, len(text), per_piece)]
        stream(exchange, [*events, delta("length" if thoughts + words > limit else "stop") | {"usage": usage}])

    return answer
