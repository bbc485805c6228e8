"""A vision run's result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from appliance.core.wording import counted
from appliance.evals.common.result import Result, Run, common_result
from appliance.evals.judging.answers import about_thin_evidence
from appliance.evals.vision.method import TRIAL_IMAGES, Findings, vote
from appliance.evals.vision.settings import Vision
from appliance.stats.intervals import paired_interval, share, wilson_interval
from appliance.stats.summaries import order_keys, thinly_measured

_MOST_NAMED = 10
_LIMITS = (
    "Recall says nothing of false alarms: read the two together.",
    "The best council and the best model are chosen on these same images, which flatters both.",
)
_GENERATED = "The example images are drawn by a program, and are far plainer than photographs."

Interval = tuple[float, float] | None


@dataclass(frozen=True)
class Detection:
    model: str
    members: tuple[str, ...] | None  # of a council
    found: int
    missed: int
    false_alarms: int
    passed: int
    unanswered: int
    recall: float | None
    recall_interval: Interval
    precision: float | None
    precision_interval: Interval
    false_alarm_rate: float | None
    false_alarm_rate_interval: Interval

    @property
    def guesses(self) -> bool:
        """It calls sound images defective as often as defective ones, so its recall shows no sight."""
        return self.recall is not None and self.false_alarm_rate is not None and self.recall <= self.false_alarm_rate


@dataclass(frozen=True)
class Gap:
    council: str
    single: str
    defects: int
    recall: float
    interval: Interval


@dataclass(frozen=True)
class SeenImage:
    file: str
    sha256: str
    defect: bool
    said: dict[str, bool | None]  # by model and by council


@dataclass(frozen=True)
class SkippedImage:
    file: str
    problem: str


@dataclass(frozen=True, kw_only=True, repr=False)
class VisionResult(Result):
    detection: list[Detection]
    gap: Gap | None
    conclusion: list[str]
    images: list[SeenImage]
    unusable_images: list[SkippedImage]
    unlabelled_images: list[str]
    limits: list[str]


def vision_result(run: Run[Vision], findings: Findings) -> VisionResult:
    settings = run.settings
    usable = [(each.name, each.image.sha256, each.defect) for each in settings.images if each.image]
    truth, councils = [defect for *_, defect in usable], {each.name: each.members for each in settings.councils}
    said = {
        entrant.name: list(map(vote, zip(*(findings.by_model[m.name] for m in entrant.members), strict=True)))
        for entrant in settings.entrants
    }
    thin = _thin(rows := [detection(name, councils.get(name), truth, own) for name, own in said.items()])
    rows, everyone = _best_first(rows, truth, said, thin), (findings.by_model | said).items()
    gap = _gap([row for row in rows if row.model not in thin], truth, said)
    return VisionResult(
        **vars(common_result(run, [*_warnings(settings, findings), *_about_the_order(rows, thin)])),
        detection=rows,
        gap=gap,
        conclusion=[_gap_sentence(gap)] if gap else [],
        images=[SeenImage(*each, {name: own[n] for name, own in everyone}) for n, each in enumerate(usable)],
        unusable_images=[SkippedImage(each.name, each.problem) for each in settings.images if each.problem],
        unlabelled_images=list(settings.unlabelled),
        limits=[*_LIMITS, _GENERATED] if settings.generated else [*_LIMITS],
    )


def detection(
    name: str, members: tuple[str, ...] | None, truth: Sequence[bool], said: Sequence[bool | None]
) -> Detection:
    def rate(hits: int, others: int) -> tuple[float | None, Interval]:
        return share(hits, hits + others), wilson_interval(hits, hits + others)

    cells = Counter(zip(truth, said, strict=True))
    found, missed, alarms, passed = cells[True, True], cells[True, False], cells[False, True], cells[False, False]
    counts = found, missed, alarms, passed, said.count(None)
    return Detection(name, members, *counts, *rate(found, missed), *rate(found, alarms), *rate(alarms, passed))


def _thin(rows: list[Detection]) -> set[str]:
    """Those that answered on few of the defects, or on few of the sound images."""
    on_defects = {row.model: row.found + row.missed for row in rows}
    on_sound = {row.model: row.passed + row.false_alarms for row in rows}
    return {name for answered in (on_defects, on_sound) if any(answered.values()) for name in thinly_measured(answered)}


def _best_first(
    rows: list[Detection], truth: list[bool], said: dict[str, list[bool | None]], thin: set[str]
) -> list[Detection]:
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

    def key(row: Detection) -> tuple[object, ...]:
        name = row.model
        return row.unanswered == len(truth), name in thin, row.guesses, on_defects[name], on_sound[name]

    return sorted(rows, key=key)


def _about_the_order(rows: list[Detection], thin: set[str]) -> Iterator[str]:
    answering = {row.model for row in rows if row.recall is not None or row.false_alarm_rate is not None}
    yield from about_thin_evidence(thin & answering, "answers on defective or on sound images")
    if guessing := [row.model for row in rows if row.guesses]:
        yield f"No better than guessing, and so placed after any that are: {', '.join(guessing)}."


def _gap(rows: list[Detection], truth: list[bool], said: dict[str, list[bool | None]]) -> Gap | None:
    """The best council's lead in recall over the best single model, on the defects that both answered."""
    measured = [row for row in rows if row.recall is not None]
    council = next((row.model for row in measured if row.members), None)
    single = next((row.model for row in measured if not row.members), None)
    if council is None or single is None:
        return None
    both = zip(truth, said[council], said[single], strict=True)
    cells = Counter((first, second) for defect, first, second in both if defect and None not in (first, second))
    if not (count := cells.total()):
        return None
    more, fewer = cells[True, False], cells[False, True]
    return Gap(council, single, count, (more - fewer) / count, paired_interval(more, fewer, count))


def _gap_sentence(gap: Gap) -> str:
    low, high = (100 * end for end in gap.interval or ())
    doubt = ", which is no measurable gap" if low <= 0 <= high else ""
    return (
        f"Recall of {gap.council} against {gap.single}: {100 * gap.recall:+.1f} points "
        f"({low:+.1f} to {high:+.1f}){doubt}."
    )


def _warnings(settings: Vision, findings: Findings) -> Iterator[str]:
    unusable = [f"{image.name} ({image.problem})" for image in settings.images if image.problem]
    for names, what in ((unusable, "that cannot be used"), (settings.unlabelled, "without a label")):
        if names:
            more = ", and more in result.json" if len(names) > _MOST_NAMED else ""
            yield f"Left out: {counted(len(names), 'image')} {what}: {', '.join(names[:_MOST_NAMED])}{more}."
    for model, own in findings.by_model.items():
        if own.count(None) == len(own):
            yield f"{model} answered on none of the first {TRIAL_IMAGES} images, and got no more. Does it take images?"
        elif unanswered := own.count(None):
            yield f"{model} gave no answer on {counted(unanswered, 'image')}. They count as neither found nor missed."
