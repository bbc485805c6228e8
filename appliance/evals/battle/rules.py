"""What every phase needs to know: the battle, its jury and its version. And whether that jury can judge every pair."""

from collections.abc import Collection
from itertools import combinations

from appliance.core.errors import InputError
from appliance.core.models import Model
from appliance.evals.battle.settings import Battle
from appliance.evals.judging.jury import ADD_OUTSIDE_JUROR, NO_JUDGE_REMEDY, Jury, check_context, has_context
from appliance.evals.judging.masking import masked

_LANGUAGES = {
    **{"ar": "Arabic", "cs": "Czech", "da": "Danish", "de": "German", "el": "Greek", "en": "English"},
    **{"es": "Spanish", "fa": "Persian", "fi": "Finnish", "fr": "French", "he": "Hebrew", "hi": "Hindi"},
    **{"hu": "Hungarian", "id": "Indonesian", "it": "Italian", "ja": "Japanese", "ko": "Korean"},
    **{"nl": "Dutch", "no": "Norwegian", "pl": "Polish", "pt": "Portuguese", "ro": "Romanian"},
    **{"ru": "Russian", "sv": "Swedish", "th": "Thai", "tr": "Turkish", "uk": "Ukrainian"},
    **{"vi": "Vietnamese", "zh": "Chinese"},
}
_PROMPT_TOKENS = 400  # rules, topic and question


class Rules:
    def __init__(self, battle: Battle, failed_audit: Collection[str] = ()) -> None:
        self.battle, self.version = battle, battle.version
        self.topic, self.seed, self.contestants = battle.topic, battle.seed, battle.contestants
        self.jury = Jury(
            battle.models,
            battle.seed,
            family_aware=self.version.family_rule,
            same_family=battle.same_family_jury,
            failed_audit=failed_audit,
        )

    def uses_logprobs(self, juror: Model) -> bool:
        return juror.is_local and self.version.uses_logprobs

    def as_shown(self, text: str, author: Model) -> str:
        return masked(text, author) if self.version.masks_names else text

    def language(self, *, otherwise_that_of: str) -> str:
        if not (language := self.battle.language):
            return f"the language of the {otherwise_that_of}"
        return _LANGUAGES.get(language.casefold(), f'the language "{language}"')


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
    others = [m.name for m in rules.battle.models if m.judges and m.name not in (first.name, second.name)]
    if not others:
        return f"{problem}: nobody judges their own duel, and no other model has a judging role. {ADD_OUTSIDE_JUROR}"
    return f"{problem}: the family rule bars {', '.join(others)}. {NO_JUDGE_REMEDY}"
