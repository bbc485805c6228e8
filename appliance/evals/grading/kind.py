"""Grading as a kind of run."""

from appliance.evals.grading.method import Graded, check_judges, grade_models
from appliance.evals.grading.result import grading_evidence, grading_result
from appliance.evals.grading.settings import GradeFile, Grading, configure
from appliance.evals.grading.view import grading_view
from appliance.evals.kind import Eval

EVAL = Eval(
    file=GradeFile,
    configure=configure,
    settings=Grading,
    check=check_judges,
    method=grade_models,
    outcome=list[Graded],
    result=grading_result,
    view=grading_view,
    evidence=grading_evidence,
)
