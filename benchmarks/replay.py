"""A battle's calls as work for a peer: the same prompts, tokenized, and replies of the same lengths."""

from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from itertools import pairwise
from pathlib import Path

from appliance.backends.llama.formatter import ChatFormatter, formatter_of
from appliance.backends.llama.native import NativeModel
from appliance.backends.llama.prefix_cache import shared_length
from appliance.backends.llama.sequence import TokenSequence
from appliance.core.calls import Call, Reply
from appliance.store.home import home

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
    """The work of one load."""

    path: Path
    jobs: list[Job]


def group_of(answered: list[tuple[Call, Reply]], *, written: bool = False) -> Group:
    """With `written`, verdicts are JSON; otherwise each is one token, as ours are."""
    path, jobs = home() / answered[0][0].model.files[0].path, []
    for call, reply in answered:
        if written and "/founded/" in call.key:
            continue
        prompt = replace(call.prompt, form=None) if written else call.prompt
        tokens, is_verdict = (
            TokenSequence(replace(call, prompt=prompt), _formatter(path)).tokens,
            bool(call.prompt.form),
        )
        if is_verdict and written:
            jobs.append(Job(call.key, tokens, 32, f"root ::= {_VERDICTS.get(call.phase, _GRADE)}"))
        else:
            jobs.append(Job(call.key, tokens, max(reply.output_tokens or 0, 1), is_reading=is_verdict))
    return Group(path, jobs)


def fewest_tokens(jobs: list[Job]) -> int:
    """With every shared prefix evaluated once."""
    ordered = [[], *sorted(job.tokens for job in jobs)]
    return sum(len(tokens) - shared_length(before, tokens) for before, tokens in pairwise(ordered))


@cache
def _formatter(path: Path) -> ChatFormatter:
    return formatter_of(NativeModel(path, vocabulary_only=True), path.name, date.today(), 2**20)
