"""A contestant's side of a scenario. A council answers with its chair's synthesis of its members' drafts."""

from collections.abc import Sequence
from dataclasses import replace

from appliance.core.asking import Later, ask, together
from appliance.core.calls import Message, Prompt
from appliance.core.models import Model
from appliance.evals.arena.rounds import Utterance
from appliance.evals.arena.scenario_file import Scenario
from appliance.evals.common.councils import Contestant
from appliance.evals.judging.masking import masked

SILENCE = "(no reply)"  # providers reject an empty message

_ROLE = "You are a customer-service agent. Reply to the customer directly. Keep to this briefing, and invent no facts."
_SYNTHESIS = (
    "[Not from the customer] Colleagues drafted the replies below. Write the one reply that the customer gets: keep "
    "what is right in them, and drop what is wrong. Do not mention the drafts."
)


async def take_turn(
    key: str, scenario: Scenario, contestant: Contestant, earlier: Sequence[Later[Utterance]]
) -> Utterance:
    messages = [Message("system", f"{_ROLE}\n\n{scenario.briefing}")]
    for asked, turn in zip(scenario.turns, earlier, strict=False):
        if (text := (await turn.result()).text) is None:
            return Utterance(None)
        messages += [Message("user", asked), Message("assistant", text or SILENCE)]
    asked = scenario.turns[len(earlier)]
    if contestant.chair is None:
        return await _reply(f"turn/{key}", contestant.members[0], messages, asked)

    members = contestant.members
    drafts = await together(_reply(f"draft/{key}", member, messages, asked) for member in members)
    usable = [masked(draft.text, member) for member, draft in zip(members, drafts, strict=True) if draft.text]
    if usable:
        listed = "".join(f"\n\n[Draft {number}]\n{text}" for number, text in enumerate(usable, 1))
        said = await _reply(f"synthesis/{key}", contestant.chair, messages, f"{asked}\n\n{_SYNTHESIS}{listed}")
    else:
        said = Utterance(None if all(draft.text is None for draft in drafts) else "")
    return replace(
        said,
        drafts={member.name: draft.text for member, draft in zip(members, drafts, strict=True)},
        calls=[call for each in (*drafts, said) for call in each.calls],
    )


async def _reply(key: str, model: Model, history: list[Message], asked: str) -> Utterance:
    key = f"{key}/{model.name}"
    reply = await ask(key, model, Prompt((*history, Message("user", asked)), model.generation, continued=True))
    return Utterance(None if reply.failure else reply.text, reply.cut_off, calls=[key])
