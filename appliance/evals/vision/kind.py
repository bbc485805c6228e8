"""Vision as a kind of run."""

from collections.abc import Iterator

from appliance.evals.common.digest import Evidence, Remark
from appliance.evals.common.result import Run
from appliance.evals.kind import Eval
from appliance.evals.vision.method import Findings, check_viewers, inspect_images
from appliance.evals.vision.result import VisionResult, vision_result
from appliance.evals.vision.settings import Vision, VisionFile, configure
from appliance.evals.vision.view import vision_view
from appliance.render.figures import figure


def _evidence(run: Run[Vision], result: VisionResult) -> Iterator[Evidence]:
    for row in result.detection:
        yield Remark(row.model, f"recall {figure(row.recall, '.1%')}, precision {figure(row.precision, '.1%')}")


EVAL = Eval(
    file=VisionFile,
    configure=configure,
    settings=Vision,
    check=check_viewers,
    method=inspect_images,
    outcome=Findings,
    result=vision_result,
    view=vision_view,
    evidence=_evidence,
)
