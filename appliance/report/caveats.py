"""What a reader must know before believing a battle's ranking."""

from collections.abc import Iterator

from appliance.core.settings import Battle
from appliance.core.wording import counted
from appliance.methods.battle.transcript import Transcript
from appliance.report.gaps import WHY_2_0

_CUT_OFF_SHARE = 0.2

LIMITS = (
    "A score is relative to this field and is no share of right answers; an error that all share stays unseen.",
    "The result holds for this topic and this run. Style can give an author away. Consistency only counts words.",
    "A gap in score is no measure of a bracket, and a clear gap does not promise the same order again.",
    "Runs of different method versions compare poorly.",
)


def limits_of(battle: Battle) -> list[str]:
    return [*LIMITS, WHY_2_0] if battle.method == "1.0" else list(LIMITS)


def answer_counts(transcript: Transcript, model: str) -> dict[str, int]:
    answers = [answer for answer in transcript.answers if answer.model == model]
    return {
        "asked": len(answers),
        "failed": sum(answer.text is None for answer in answers),
        "empty": sum(answer.text == "" for answer in answers),
        "cut_off": sum(answer.cut_off for answer in answers),
    }


def warnings_of(battle: Battle, transcript: Transcript) -> Iterator[str]:
    if battle.same_family_jury:
        yield "same_family_jury is set: jurors may judge their own family, and may favour it."
    if isinstance(battle.questions, int) and len(transcript.questions) < battle.questions:
        yield f"Too few usable proposals: the battle had {len(transcript.questions)} of {battle.questions} questions."
    if missing := sum(duel.winner is None for duel in transcript.duels):
        yield f"{missing} of {counted(len(transcript.duels), 'duel')} got no verdict from any juror, and do not count."
    if missing := sum(challenge.points is None for challenge in transcript.challenges):
        yield f"{missing} of {counted(len(transcript.challenges), 'challenge')} got no ruling, and do not count."
    for audit in transcript.audits:
        if audit.passed is False:
            yield f"{audit.juror} failed the jury audit, with {audit.hits} of {audit.controls} control duels right."
    yield from _about_answers(battle, transcript)


def _about_answers(battle: Battle, transcript: Transcript) -> Iterator[str]:
    counts = {model.name: answer_counts(transcript, model.name) for model in battle.contestants}
    for kind, share, what, consequence in (
        (
            "cut_off",
            _CUT_OFF_SHARE,
            "cut off at max_tokens",
            "They were judged as they stand; raise max_tokens.",
        ),
        ("empty", 0, "empty", "They forfeited their duels."),
        ("failed", 0, "lost to technical failures", "Their duels were not held."),
    ):
        if hit := [f"{name} {n[kind]} of {n['asked']}" for name, n in counts.items() if n[kind] > share * n["asked"]]:
            yield f"Answers {what}: {', '.join(hit)}. {consequence}"
