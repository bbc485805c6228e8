"""A stand-in for a chat server. Its replies depend only on the request, so a repeat gets the same."""

import json
import math
import random
import threading
import time

from appliance.scheduler.rehearsal import example_of
from tests.support.servers import Server


def stream(exchange, events, pause_s=0):
    exchange.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
    for event in events:
        if isinstance(event, dict) and "choices" in event:
            event = {"model": f"{exchange.body['model']}-1", **event}
        data = event if isinstance(event, bytes) else f"data: {json.dumps(event)}\n\n".encode()
        exchange.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        time.sleep(pause_s)
    exchange.wfile.write(b"0\r\n\r\n")


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def completion(text, finish="stop"):
    usage = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}
    half = len(text) // 2
    return [
        b": hello\n\n",
        delta(content=text[:half]),
        delta(content=text[half:]),
        delta(finish),
        usage,
        b"data: [DONE]\n\n",
    ]


def token(text, top=None):
    """One entry of `logprobs`. `top` gives the listed tokens' probabilities."""
    listed = [{"token": each, "logprob": math.log(share)} for each, share in (top or {text: 0.9, "~": 0.1}).items()]
    return {"token": text, "logprob": math.log((top or {}).get(text, 0.9)), "top_logprobs": listed}


def with_logprobs(entries, field="content"):
    """An event for each token, whose text goes into `field`."""
    return [{"choices": [{"delta": {field: entry["token"]}, "logprobs": {"content": [entry]}}]} for entry in entries]


def made_up_text(body, schema):
    chance = random.Random(json.dumps([body["model"], body.get("system"), body["messages"]]))
    return json.dumps(example_of(schema, chance)) if schema else example_of({}, chance)


def is_own(body):
    return body["messages"][-1]["content"] in ("Are you there?", "Count from one to twenty.")


class ChatServer(Server):
    """`trick` may answer a request in the server's place, and then returns True."""

    def __init__(self, trick=lambda exchange, body: False, delay_s=0):
        super().__init__(self._answer)
        self.pages = {}  # what a GET finds, by path
        self.trick, self.delay_s = trick, delay_s
        self.requests, self.keys = [], set()
        self.in_flight = self.most_in_flight = 0
        self._counting = threading.Lock()

    def model(self, name, /, **keys):
        return {"provider": "openai-compatible", "base_url": f"{self.url}/v1", "model": name, "family": name, **keys}

    def _answer(self, exchange):
        if exchange.command != "POST":
            exchange.send(200 if exchange.path in self.pages else 404, self.pages.get(exchange.path, {}))
            return
        body = exchange.body = exchange.read_json()
        with self._counting:
            self.requests.append(body)
            self.keys.add(exchange.headers.get("Authorization"))
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        time.sleep(self.delay_s)
        with self._counting:
            self.in_flight -= 1
        if not self.trick(exchange, body):
            self.reply(exchange, body)

    def asked(self):
        """The requests that the method made, without the engine's checks and warm-ups."""
        return [body for body in self.requests if not is_own(body)]

    def reply(self, exchange, body):
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        stream(exchange, completion(made_up_text(body, schema)))
