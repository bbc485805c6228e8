"""The arena as a kind of run."""

from appliance.evals.arena.jury import check_jury
from appliance.evals.arena.method import play_arena
from appliance.evals.arena.result import arena_evidence, arena_result
from appliance.evals.arena.rounds import Round
from appliance.evals.arena.settings import Arena, ArenaFile, configure
from appliance.evals.arena.view import arena_view
from appliance.evals.kind import Eval

EVAL = Eval(
    file=ArenaFile,
    configure=configure,
    settings=Arena,
    check=check_jury,
    method=play_arena,
    outcome=list[Round],
    result=arena_result,
    view=arena_view,
    evidence=arena_evidence,
)
