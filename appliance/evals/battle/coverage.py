"""Checks, before anything is downloaded or loaded, that every pairing can be judged."""

from itertools import combinations

from appliance.core.errors import InputError
from appliance.core.models import Model
from appliance.evals.battle.rules import Rules
from appliance.evals.battle.settings import Battle
from appliance.evals.judging.jury import check_context, has_context

_PROMPT_TOKENS = 400  # rules, topic and question


def juror_coverage(battle: Battle) -> dict[tuple[str, str], list[str]]:
    """The jurors who may judge each pair of contestants, and have the context to read both answers."""
    rules, coverage = Rules(battle), {}
    for model in rules.contestants:
        _check_own_context(model)
    for first, second in combinations(rules.contestants, 2):
        if not (eligible := rules.jury.eligible([first, second])):
            raise InputError(_no_juror(rules, first, second))
        needed = first.generation.max_tokens + second.generation.max_tokens + _PROMPT_TOKENS
        if not (able := [juror.name for juror in eligible if has_context(juror, needed)]):
            check_context(eligible[0], needed, f"A duel of {first.name} and {second.name}")
        coverage[first.name, second.name] = able
    return coverage


def _check_own_context(model: Model) -> None:
    needed = model.generation.max_tokens + model.generation.thinking_tokens
    if model.context and model.context <= needed:
        raise InputError(
            f"{model.name} has a context of {model.context:,} tokens, which leaves no room for a question beside "
            f"{needed:,} tokens of output. Raise its `context`, or lower `max_tokens`."
        )


def _no_juror(rules: Rules, first: Model, second: Model) -> str:
    problem = f"No juror may judge {first.name} against {second.name}"
    remedy = 'Add an outside juror: a [[models]] entry of another family, with role = "judgeonly".'
    others = [m.name for m in rules.battle.models if m.judges and m.name not in (first.name, second.name)]
    if not others:
        return f"{problem}: nobody judges their own duel, and no other model has a judging role. {remedy}"
    return (
        f"{problem}: the family rule bars {', '.join(others)}. {remedy} "
        "Or set same_family_jury = true, which makes the result less trustworthy."
    )
