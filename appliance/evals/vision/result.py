"""A vision run's result.json."""

from collections import Counter
from collections.abc import Iterator, Sequence

from appliance.core.suites import Vision
from appliance.core.wording import counted
from appliance.evals.battle.caveats import about_thin_evidence
from appliance.evals.common.measurements import Row
from appliance.evals.common.result import Result, RunMetadata, common_result, extended
from appliance.evals.vision.method import TRIAL_IMAGES, Findings, vote
from appliance.scheduler.record import Record
from appliance.stats.intervals import paired_interval, share, wilson_interval
from appliance.stats.summaries import order_keys, thinly_measured

_MOST_NAMED = 10
_LIMITS = (
    "Recall says nothing of false alarms: read the two together.",
    "The best council and the best model are chosen on these same images, which flatters both.",
)
_GENERATED = "The example images are drawn by a program, and are far plainer than photographs."


def vision_result(record: Record, begun: RunMetadata[Vision], findings: Findings) -> Result:
    settings = begun.settings
    usable = [image for image in settings.images if image.image]
    truth = [image.defect for image in usable]
    said = {
        entrant.name: list(map(vote, zip(*(findings.by_model[m.name] for m in entrant.members), strict=True)))
        for entrant in settings.entrants
    }
    councils = {council.name: council.members for council in settings.councils}
    rows = [{"model": name, "members": councils.get(name), **detection(truth, own)} for name, own in said.items()]
    thin = _thin(rows)
    rows = _best_first(rows, truth, said, thin)
    gap = _gap([row for row in rows if row["model"] not in thin], truth, said)
    part = {
        "warnings": [*_warnings(settings, findings), *_about_the_order(rows, thin)],
        "detection": rows,
        "gap": gap,
        "conclusion": [_gap_sentence(gap)] if gap else [],
        "images": [
            {
                **{"file": each.name, "sha256": each.image and each.image.sha256, "defect": each.defect},
                "said": {name: own[number] for name, own in (findings.by_model | said).items()},
            }
            for number, each in enumerate(usable)
        ],
        "unusable_images": [{"file": each.name, "problem": each.problem} for each in settings.images if each.problem],
        "unlabelled_images": list(settings.unlabelled),
        "limits": [*_LIMITS, *[_GENERATED] * settings.generated],
    }
    return extended(common_result(record, begun, "vision", "1.0"), part)


def detection(truth: Sequence[bool], said: Sequence[bool | None]) -> Row:
    cells = Counter(zip(truth, said, strict=True))
    found, missed, alarms, passed = cells[True, True], cells[True, False], cells[False, True], cells[False, False]
    row: Row = {
        "found": found,
        "missed": missed,
        "false_alarms": alarms,
        "passed": passed,
        "unanswered": said.count(None),
    }
    for name, hits, others in (
        ("recall", found, missed),
        ("precision", found, alarms),
        ("false_alarm_rate", alarms, passed),
    ):
        row |= {name: share(hits, hits + others), f"{name}_interval": wilson_interval(hits, hits + others)}
    return row


def _thin(rows: list[Row]) -> set[str]:
    """Those that answered on few of the defects, or on few of the sound images."""
    thin = set()
    for right, wrong in (("found", "missed"), ("passed", "false_alarms")):
        answered = {row["model"]: row[right] + row[wrong] for row in rows}
        if any(answered.values()):
            thin |= thinly_measured(answered)
    return thin


def _guesses(row: Row) -> bool:
    """It calls sound images defective as often as defective ones, so its recall shows no sight."""
    return None not in (row["recall"], row["false_alarm_rate"]) and row["recall"] <= row["false_alarm_rate"]


def _best_first(rows: list[Row], truth: list[bool], said: dict[str, list[bool | None]], thin: set[str]) -> list[Row]:
    def keys_on(defect: bool) -> dict[str, tuple[bool, bool, float]]:
        return order_keys(
            {
                name: {
                    n: finding == defect for n, finding in enumerate(own) if truth[n] == defect and finding is not None
                }
                for name, own in said.items()
            }
        )

    on_defects, on_sound = keys_on(True), keys_on(False)

    def key(row: Row) -> tuple[object, ...]:
        name = row["model"]
        return row["unanswered"] == len(truth), name in thin, _guesses(row), on_defects[name], on_sound[name]

    return sorted(rows, key=key)


def _about_the_order(rows: list[Row], thin: set[str]) -> Iterator[str]:
    answering = {row["model"] for row in rows if row["recall"] is not None or row["false_alarm_rate"] is not None}
    yield from about_thin_evidence(thin & answering, "answers on defective or on sound images")
    if guessing := [row["model"] for row in rows if _guesses(row)]:
        yield f"No better than guessing, and so placed after any that are: {', '.join(guessing)}."


def _gap(rows: list[Row], truth: list[bool], said: dict[str, list[bool | None]]) -> Row | None:
    """On the defects that both answered."""
    measured = [row for row in rows if row["recall"] is not None]
    council = next((row["model"] for row in measured if row["members"]), None)
    single = next((row["model"] for row in measured if not row["members"]), None)
    if council is None or single is None:
        return None
    both = zip(truth, said[council], said[single], strict=True)
    cells = Counter((first, second) for defect, first, second in both if defect and None not in (first, second))
    if not (count := cells.total()):
        return None
    more, fewer = cells[True, False], cells[False, True]
    interval = paired_interval(more, fewer, count)
    return {
        "council": council,
        "single": single,
        "defects": count,
        "recall": (more - fewer) / count,
        "interval": interval,
    }


def _gap_sentence(gap: Row) -> str:
    low, high = (100 * end for end in gap["interval"])
    return (
        f"Recall of {gap['council']} against {gap['single']}: {100 * gap['recall']:+.1f} points "
        f"({low:+.1f} to {high:+.1f}){', which is no measurable gap' * (low <= 0 <= high)}."
    )


def _warnings(settings: Vision, findings: Findings) -> Iterator[str]:
    unusable = [f"{image.name} ({image.problem})" for image in settings.images if image.problem]
    for names, what in ((unusable, "that cannot be used"), (settings.unlabelled, "without a label")):
        if names:
            more = ", and more in result.json" * (len(names) > _MOST_NAMED)
            yield f"Left out: {counted(len(names), 'image')} {what}: {', '.join(names[:_MOST_NAMED])}{more}."
    for model, own in findings.by_model.items():
        if own.count(None) == len(own):
            yield f"{model} answered on none of the first {TRIAL_IMAGES} images, and got no more. Does it take images?"
        elif unanswered := own.count(None):
            yield f"{model} gave no answer on {counted(unanswered, 'image')}. They count as neither found nor missed."
