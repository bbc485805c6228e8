"""`--from`: a run that takes over what an earlier one has paid for."""

from dataclasses import replace
from pathlib import Path

from appliance.core.calls import CHECK
from appliance.core.errors import InputError
from appliance.core.models import Model
from appliance.core.progress import Progress
from appliance.core.run_folder import RECORD
from appliance.core.settings import Settings
from appliance.core.wording import counted
from appliance.runs.folders import reading_run
from appliance.runs.metadata import metadata_in
from appliance.runs.registry import eval_of
from appliance.runs.reports import load_run
from appliance.scheduler.record import Record


def extended(kind: str, settings: Settings, earlier: Path, runs_dir: Path) -> Settings:
    result = load_run(earlier, runs_dir)
    if result.kind != kind:
        raise InputError(f"--from needs a run of the kind {kind}, but {result.folder} is one of {result.kind}.")
    more: Settings = eval_of(kind).extend(settings, result)
    return replace(more, earlier_run=str(result.folder.absolute()))


def inherit_replies(record: Record, settings: Settings, progress: Progress) -> None:
    """The endpoints have been checked by now, so it is known what each one serves today."""
    if not settings.earlier_run or record.note("inherited"):
        return
    if not (Path(settings.earlier_run) / RECORD).is_file():
        progress.note(f"{settings.earlier_run} is gone, so its replies are asked again.")
        return
    with reading_run(folder := Path(settings.earlier_run)) as earlier:
        names, before = {}, metadata_in(folder, earlier).settings.models
        for model in settings.models:
            # Of two entries for one file, each keeps its own replies.
            same = sorted(
                (each for each in before if each.identity == model.identity),
                key=lambda each: (each.name != model.name, each.generation != model.generation),
            )
            if not same:
                continue
            if model.is_local or _served(earlier, same[0]) == _served(record, model):
                names[model.name] = same[0].name
            else:
                progress.note(f"{model.name} now serves another model than in {folder}, so it is asked again.")
        progress.note(f"{counted(record.inherit(earlier, names), 'call')} of {folder} can be reused.")


def _served(record: Record, model: Model) -> set[tuple[str | None, str | None]]:
    checks = (call.reply for call in record.calls(model.name) if call.phase == CHECK and call.reply.details.served_by)
    return {(reply.details.served_by, reply.details.digest) for reply in checks if not reply.failure}
