"""What every phase needs to know: the battle, its jury, and what its method version changes."""

from collections.abc import Collection

from appliance.core.models import Model
from appliance.evals.battle.settings import Battle
from appliance.evals.judging.jury import Jury
from appliance.evals.judging.masking import masked

_LANGUAGES = {
    **{"ar": "Arabic", "cs": "Czech", "da": "Danish", "de": "German", "el": "Greek", "en": "English"},
    **{"es": "Spanish", "fa": "Persian", "fi": "Finnish", "fr": "French", "he": "Hebrew", "hi": "Hindi"},
    **{"hu": "Hungarian", "id": "Indonesian", "it": "Italian", "ja": "Japanese", "ko": "Korean"},
    **{"nl": "Dutch", "no": "Norwegian", "pl": "Polish", "pt": "Portuguese", "ro": "Romanian"},
    **{"ru": "Russian", "sv": "Swedish", "th": "Thai", "tr": "Turkish", "uk": "Ukrainian"},
    **{"vi": "Vietnamese", "zh": "Chinese"},
}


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
