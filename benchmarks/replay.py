"""A finished battle as work for a peer: the same prompts and lengths, grouped by model as its loads were."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from itertools import pairwise
from pathlib import Path

from appliance.backends.llama.formatter import ChatFormatter, formatter_of
from appliance.backends.llama.native import NativeModel
from appliance.backends.llama.prefix_cache import shared_length
from appliance.backends.llama.sequence import TokenSequence
from appliance.core.calls import Call
from appliance.runs.metadata import metadata_of
from appliance.scheduler.record import Record
from appliance.store.home import home

JUDGING = "judging"
_STAGES = {
    "answer": "answer",
    "consistency": "answer",
    "self-grade": "answer",
    "attack": "attack",
    "defence": "defence",
}

# The shortest JSON that holds each verdict. A ruling's two readings become one reply.
_NUMBER = '("10" | [0-9])'
_DUEL = r'"{\"winner\":\"" ("A" | "B" | "tie") "\",\"confidence\":" ("1" | "0." [0-9]) "}"'
_GRADE = rf'"{{\"grade\":" {_NUMBER} "}}"'
_RULING = rf'"{{\"points\":" {_NUMBER} ",\"justified\":" ("true" | "false") "}}"'
_VERDICTS = {"duel": _DUEL, "audit": _DUEL, "ruling": _RULING}


@dataclass(frozen=True)
class Job:
    key: str
    tokens: list[int]
    length: int  # of the reply
    grammar: str | None = None  # of a written verdict, which ends when it is complete
    is_reading: bool = False


@dataclass(frozen=True)
class Group:
    path: Path
    stage: str
    jobs: list[Job]


def groups_of(record: Record, *, written: bool) -> list[Group]:
    """With `written`, verdicts are JSON; otherwise each is one token, as ours are."""
    metadata, observed, jobs = metadata_of(record), record.observations(), defaultdict(list)
    models = {model.name: model for model in metadata.settings.models}
    for recorded in observed.all_calls:
        key, model, asked = recorded.key, models[recorded.model], observed.prompt_of(recorded.key)
        phase, path, reading = recorded.phase, home() / model.source.files[0].path, asked.form
        if written and "/founded/" in key:
            continue
        prompt = replace(asked, form=None) if written else asked
        tokens = TokenSequence(Call(key, model, prompt, 0), _formatter(path, metadata.today)).tokens
        if reading and written:
            job = Job(key, tokens, 32, f"root ::= {_VERDICTS.get(phase, _GRADE)}")
        else:
            job = Job(key, tokens, max(recorded.reply.output_tokens or 0, 1), is_reading=bool(reading))
        jobs[recorded.load_id, path, _STAGES.get(phase, JUDGING)].append(job)
    return [Group(path, stage, own) for (_, path, stage), own in jobs.items()]


def fewest_tokens(jobs: list[Job]) -> int:
    """With every shared prefix evaluated once."""
    ordered = [[], *sorted(job.tokens for job in jobs)]
    return sum(len(tokens) - shared_length(before, tokens) for before, tokens in pairwise(ordered))


@cache
def _formatter(path: Path, today: date) -> ChatFormatter:
    return formatter_of(NativeModel(path, vocabulary_only=True), path.name, today, 2**20)
