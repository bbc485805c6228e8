"""The battle as a kind of run."""

from collections.abc import Iterator
from dataclasses import replace

from appliance.core.errors import InputError
from appliance.evals.battle.method import play_battle
from appliance.evals.battle.result import BattleResult, battle_result
from appliance.evals.battle.rules import juror_coverage
from appliance.evals.battle.settings import Battle, BattleFile, configure
from appliance.evals.battle.transcript import Transcript
from appliance.evals.battle.view import battle_view
from appliance.evals.common.digest import Evidence, Remark
from appliance.evals.common.result import Run
from appliance.evals.kind import Eval
from appliance.render.figures import figure


def _check(battle: Battle) -> None:
    juror_coverage(battle)
    # Until a file is pulled, neither its weights nor its vocabulary are known.
    is_pulled = all(model.bits_per_weight for model in battle.models if model.is_local)
    if battle.reference and not battle.compared and is_pulled:
        raise InputError(
            f"`fidelity.reference`: no contestant has the weights and vocabulary of {battle.reference.name}. "
            + " ".join(["Name a file of the contestants' model.", *battle.notes])
        )


def _first_stage(battle: Battle) -> Battle | None:
    return (
        replace(battle, max_questions=battle.first_questions)
        if battle.most_questions > battle.first_questions
        else None
    )


def _extend(battle: Battle, earlier: BattleResult) -> Battle:
    """Takes over the earlier questions, where they are ones that this battle could have had."""
    if (earlier.topic, earlier.language) != (battle.topic, battle.language):
        return battle
    listed = None if isinstance(battle.questions, int) else set(battle.questions)
    questions = tuple(each for each in earlier.questions if (each.author if listed is None else each.text in listed))
    met_before = len({model.identity for model in battle.contestants} & {model.id for model in earlier.models}) > 1
    # Seeing the same duels again is another look at them. A run of an earlier method counts as one stage.
    left = earlier.decision.error_left if earlier.decision else 0.5
    # The first stage stays, with its audit and challenges. A part of it would be no fair sample: it was not shuffled.
    stages = earlier.decision.stages if earlier.decision else ()
    first = set(earlier.questions[: stages[0].questions] if stages else earlier.questions)
    keeps_all = battle.version.staged and len(questions) > battle.most_questions
    return replace(
        battle,
        max_questions=battle.max_questions or (len(questions) if keeps_all else None),
        earlier_questions=questions,
        earlier_first_stage=len(first.intersection(questions)),
        error_share=left if questions and met_before else 1.0,
    )


def _evidence(run: Run[Battle], result: BattleResult) -> Iterator[Evidence]:
    for row in result.ranking:
        place = f"score {figure(row.score, scale=100)}, bracket {row.group}" if row.group else "unranked"
        yield Remark(row.model, f"{place} among {len(result.ranking)} on {result.topic[:80]}")


EVAL = Eval(
    file=BattleFile,
    configure=configure,
    settings=Battle,
    check=_check,
    jurors=juror_coverage,
    first_stage=_first_stage,
    extend=_extend,
    method=play_battle,
    revision=2,
    outcome=Transcript,
    result=battle_result,
    view=battle_view,
    evidence=_evidence,
)
