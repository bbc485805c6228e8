"""A stand-in for Ollama that cuts prompts as its versions do. A word is a token."""

import json

from tests.support.chat import ChatServer, delta, stream

CONTEXT = 256


class Ollama(ChatServer):
    """`cut_to` is what is left of a prompt that is too long. Only newer versions obey `truncate`."""

    def __init__(self, cut_to=CONTEXT, *, obeys=True, has_own_api=True, always_thinks=False):
        super().__init__()
        self.cut_to, self.obeys, self.always_thinks = cut_to, obeys, always_thinks
        listed = [{"name": f"{name}:latest", "context_length": CONTEXT, "digest": name[0]} for name in ("a", "alias")]
        self.pages = {"/api/ps": {"models": listed}, "/api/tags": {"models": listed}}
        if has_own_api:
            self.pages["/api/version"] = {"version": "0.30.11"}

    def reply(self, exchange, body):
        turns = [len(message["content"].split()) for message in body["messages"]]
        if sum(turns) >= CONTEXT and self.obeys and body.get("truncate") is False:
            return exchange.send(400, {"error": "the input length exceeds the context length"})
        while sum(turns) >= CONTEXT and len(turns) > 1:
            del turns[0]
        counted = sum(turns) if sum(turns) < CONTEXT else self.cut_to
        if exchange.path == "/v1/chat/completions":
            usage = {"prompt_tokens": counted, "completion_tokens": 1}
            return stream(
                exchange, [delta("stop", content="Yes") | {"usage": usage, "system_fingerprint": "fp_ollama"}]
            )
        limit = body["options"]["num_predict"]
        messages = [*[{"thinking": "hm "}] * (40 * self.always_thinks), {"content": "Yes"}]
        end = {"done": True, "done_reason": "length" if len(messages) > limit else "stop", "model": body["model"]}
        lines = [{"message": message} for message in messages[:limit]]
        lines.append(end | {"prompt_eval_count": counted, "eval_count": len(lines)})
        data = "".join(f"{json.dumps(line)}\n" for line in lines).encode()
        return exchange.send(200, data, {"Content-Type": "application/x-ndjson"})
