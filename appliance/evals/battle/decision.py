"""A staged battle's answer in one sentence, and what would settle it where there is none."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import PurePath
from typing import Literal, get_args

from appliance.core.documents import MAX_QUESTIONS
from appliance.core.observations import Observations
from appliance.core.wording import counted, duration_text, printable
from appliance.evals.battle.looks import Look
from appliance.evals.battle.settings import Battle
from appliance.evals.battle.transcript import Ending, Stage, Transcript
from appliance.evals.common.result import Run
from appliance.render.data import PRIVATE

_GROWING_PHASES = ("propose", "vote", "answer", "duel")
_STOPS = {
    "time": "The time was up.",
    "budget": "The budget was used up.",
    "interrupted": "The run was stopped.",
    "out_of_questions": "There were no new questions left.",
}


@dataclass(frozen=True)
class Decision:
    status: Literal["winner", "as_good", "undecided"]
    model: str | None
    margin: float
    questions: int
    stopped: str | None  # an Ending, "time", "budget" or "interrupted". None while the run goes on
    summary: str
    stages: Sequence[Stage]
    error_left: float  # the share of the error rates that a run with `--from` may still spend
    as_good: Sequence[str] = ()
    # Of an undecided battle:
    leader: str | None = None
    questions_needed: int | None = None  # in all
    seconds_needed: float | None = None
    next_step: str | None = None
    command: str | None = None
    local_command: str | None = field(default=None, metadata=PRIVATE)  # with whole paths


def decision_of(run: Run[Battle], transcript: Transcript, look: Look | None, doubt: str | None) -> Decision:
    battle, stages = run.settings, transcript.stages
    asked, left = (stages[-1].questions, 1 - stages[-1].spent) if stages else (0, 1)
    stopped = transcript.ended or run.observed.stopped
    decision = Decision("undecided", None, battle.margin, asked, stopped, "", stages, battle.error_share * left)
    undecided = f"Undecided after {counted(asked, 'question')}"
    if doubt or not look:
        problem = doubt or ("No duel got a verdict." if stages else _STOPS.get(str(stopped), "The duels come next."))
        decision = replace(decision, summary=f"{undecided if stages else 'Undecided, before any duel'}. {problem}")
        return decision if transcript.ended else _with_command(decision, run, "To go on:")
    if transcript.ended == "decided":
        return _decided(decision, battle, look)
    if look.thin_leader:
        known = f"{look.thin_leader} did best, but has a judged duel on too few of its questions to be named."
        return _with_command(replace(decision, summary=f"{undecided}: {known}"), run, "Mend it, then:", retry=True)
    share, (low, high) = look.win_share(look.leader)
    known = (
        f"{look.leader} {'is ahead of' if share > 0.505 else 'is level with'} the best of the others, and wins "
        f"{share:.0%} of their duels (plausibly {low:.0%} to {high:.0%}). {_STOPS.get(str(stopped), '')}"
    )
    decision = replace(decision, leader=look.leader, summary=f"{undecided}: {known}".strip())
    if transcript.ended == "jury":
        return replace(
            decision, next_step="The jury tied nearly every duel, or could not be audited. Add a stronger juror."
        )
    needed, pace = look.questions_needed, _seconds_per_answer(run.observed)
    goal = needed if transcript.ended else min(needed, battle.most_questions)
    seconds = pace and pace * (goal - asked) * (1 + len(look.rivals))
    time = f", which takes about {duration_text(seconds)} more at this run's pace" if seconds else ""
    limit = f", but this run ends at {goal:,}" if goal < needed else ""
    step = f"About {needed:,} questions in all may settle it{limit}{time}."
    if needed > MAX_QUESTIONS:
        step += f" No battle has more than {MAX_QUESTIONS:,}: a wider `margin` needs fewer."
    elif transcript.ended and isinstance(battle.questions, tuple) and len(battle.questions) < needed:
        step += " Add them to your list first."
    elif transcript.ended == "out_of_questions":
        step += " The contestants propose no more, so give your own list."
    return _with_command(replace(decision, questions_needed=needed, seconds_needed=seconds), run, step)


def _decided(decision: Decision, battle: Battle, look: Look) -> Decision:
    absent = [model.name for model in battle.contestants if model.name not in look.names]
    apart = f"Leaving out {', '.join(absent)}, without a judged duel: " if absent else ""
    decision = replace(decision, as_good=look.as_good)
    if look.is_winner:
        summary = f"{apart}{look.leader} wins: it was clearly stronger than every other in the duels."
        return replace(decision, status="winner", model=look.leader, summary=summary)
    named = look.named
    odds = f"{50 + 100 * battle.margin:g}:{50 - 100 * battle.margin:g}"
    summary = f"{named} is as good as the best: no other beats it by more than {odds} in the duels."
    if sum(model.is_local and model.name in look.as_good for model in battle.contestants) > 1:
        summary += " It is the smallest file of which that is shown."
    return replace(decision, status="as_good", model=named, summary=apart + summary)


def _with_command(decision: Decision, run: Run[Battle], step: str, *, retry: bool = False) -> Decision:
    def command(file: str, folder: str) -> str:
        if retry:
            return shlex.join(["appliance", "resume", folder, "--retry-failed"])
        if decision.stopped not in get_args(Ending):
            return shlex.join(
                ["appliance", "resume", folder, *(["--max-cost-usd", "N"] if decision.stopped == "budget" else [])]
            )
        most = min(3 * (decision.questions_needed or 0), MAX_QUESTIONS)  # it stops as soon as it is decided
        return shlex.join(["appliance", "battle", file, "--from", folder, "--max-questions", str(most)])

    file, folder = run.settings.file, run.folder
    public, local = command(PurePath(file).name, folder.name), command(file, str(folder))
    return replace(decision, next_step=step, command=printable(public), local_command=local)


def _seconds_per_answer(observed: Observations) -> float | None:
    """The wall time of one more answer, with its share of duels, proposals and loads. Each call gets the time since
    the one before, so that calls which ran side by side do not count twice.
    """
    fresh = [call for call in observed.calls if not call.reply.details.reused]
    moments = sorted([*((call.finished_at, call.phase) for call in fresh), *((at, "") for at in observed.attempts_at)])
    seconds = sum(now - before for (before, _), (now, phase) in pairwise(moments) if phase in _GROWING_PHASES)
    answers = sum(call.phase == "answer" for call in fresh)
    return seconds / answers if answers else None
