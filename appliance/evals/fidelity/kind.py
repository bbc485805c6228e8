"""A run that only measures divergence."""

from appliance.evals.common.result import common_result
from appliance.evals.common.view import overview, run_view
from appliance.evals.fidelity.method import measure_fidelity
from appliance.evals.fidelity.settings import FidelityRun, check_vocabularies, configure
from appliance.evals.kind import Eval

EVAL = Eval(
    configure=configure,
    settings=FidelityRun,
    check=check_vocabularies,
    method=measure_fidelity,
    outcome=type(None),
    result=lambda run, _: common_result(run),
    view=lambda result: run_view(result, [overview(result, [row.model for row in result.fidelity])]),
)
