"""What every phase needs to know: the battle, its jury, and what its method version changes."""

from collections.abc import Collection

from appliance.core.models import Model
from appliance.core.settings import Battle
from appliance.evals.judging.jury import Jury
from appliance.evals.judging.masking import masked

# Raise it with any change to what is asked, and keep the earlier ones: a run resumes under the one that began it.
REVISION = 2

_LANGUAGES = {
    **{"ar": "Arabic", "cs": "Czech", "da": "Danish", "de": "German", "el": "Greek", "en": "English"},
    **{"es": "Spanish", "fa": "Persian", "fi": "Finnish", "fr": "French", "he": "Hebrew", "hi": "Hindi"},
    **{"hu": "Hungarian", "id": "Indonesian", "it": "Italian", "ja": "Japanese", "ko": "Korean"},
    **{"nl": "Dutch", "no": "Norwegian", "pl": "Polish", "pt": "Portuguese", "ro": "Romanian"},
    **{"ru": "Russian", "sv": "Swedish", "th": "Thai", "tr": "Turkish", "uk": "Ukrainian"},
    **{"vi": "Vietnamese", "zh": "Chinese"},
}


class Rules:
    def __init__(self, battle: Battle, failed_audit: Collection[str] = (), revision: int = REVISION) -> None:
        self.battle = battle
        self.revision = revision
        self.topic = battle.topic
        self.seed = battle.seed
        self.contestants = battle.contestants
        self.as_published = battle.method == "1.0"
        self.jury = Jury(
            battle.models,
            battle.seed,
            family_aware=not self.as_published,
            same_family=battle.same_family_jury,
            doubted=failed_audit,
        )

    def reads(self, juror: Model) -> bool:
        """Whether the juror's verdict is read from its logits, rather than stated."""
        return juror.is_local and not self.as_published

    def spares(self, juror: Model) -> bool:
        """Whether its prompts are arranged so that it evaluates each answer in seat A only once."""
        return self.reads(juror) and self.revision >= 2

    def as_shown(self, text: str, author: Model) -> str:
        return text if self.as_published else masked(text, author)

    def language(self, *, otherwise_that_of: str) -> str:
        if not (language := self.battle.language):
            return f"the language of the {otherwise_that_of}"
        return _LANGUAGES.get(language.casefold(), f'the language "{language}"')
