"""The results of a ping, and of a cycle of monitoring."""

from appliance.core.calls import phase_of
from appliance.core.suites import Cycle, Ping
from appliance.evals.common.redaction import public_failure
from appliance.evals.common.result import Result, RunMetadata, common_result, extended
from appliance.evals.grading.method import Graded, judges_of
from appliance.evals.grading.result import grading_part
from appliance.evals.ping.method import PHASE, WORD
from appliance.scheduler.record import Record


def ping_result(record: Record, begun: RunMetadata[Ping], _: None) -> Result:
    return extended(common_result(record, begun, "ping", "1.0"), _availability(record, begun.settings))


def cycle_result(record: Record, begun: RunMetadata[Cycle], answers: list[Graded]) -> Result:
    cycle = begun.settings
    unjudged = [
        f"{m.name} was not graded: no judge may grade it." for m in cycle.contestants if not judges_of(cycle, m)
    ]
    parts = _availability(record, cycle), grading_part(cycle, answers), {"warnings": unjudged}
    return extended(common_result(record, begun, "monitor", "1.0"), *parts)


def _availability(record: Record, settings: Ping) -> Result:
    rows = [
        {
            "model": call.model,
            "status": call.reply.details.status,
            "error": call.reply.failure and public_failure(call.reply.failure),
            "error_count": int(call.reply.failure is not None),
            "response_s": call.reply.latency_s,
            "echoed": None if call.reply.failure else WORD in call.reply.text.casefold(),
        }
        for call in sorted(record.calls(), key=lambda call: call.model)
        if phase_of(call.key) == PHASE
    ]
    errors = sum(row["error"] is not None for row in rows)
    left_out = [public_failure(line) for line in settings.left_out]
    return {"availability": rows, "error_count": errors, "left_out": left_out, "warnings": left_out}
