"""Wires a battle: its file, its checks, its run folder, the engine and the report."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import click

from appliance import __version__
from appliance.backends.api.client import key_of
from appliance.backends.rig import Rig
from appliance.backends.telemetry.host import describe_host
from appliance.cli.lineup import Lineup
from appliance.cli.output import as_json, say
from appliance.cli.progress import byte_progress
from appliance.cli.run_folders import RECORD, existing_run, folder_for, recorded_runs, writing_run
from appliance.cli.run_progress import RunProgress
from appliance.core.asking import together
from appliance.core.errors import ApplianceError, InputError, OperatorError
from appliance.core.files import write_atomically
from appliance.core.models import Endpoint
from appliance.core.settings import Battle
from appliance.core.wording import counted, printable, size_text
from appliance.engine.record import Record
from appliance.engine.rehearsal import rehearse
from appliance.engine.scheduler import run_method
from appliance.engine.watcher import Watcher
from appliance.methods.battle.coverage import juror_coverage
from appliance.methods.battle.play import REVISION, play_battle
from appliance.report.observed import Begun, beginning, note_beginning, note_settings, note_transcript, transcript_of
from appliance.report.result import Result, battle_result
from appliance.report.terminal import battle_page
from appliance.store.guard import check_unchanged
from appliance.store.locate import pull_command


@dataclass(frozen=True)
class Finished:
    folder: Path
    result: Result


def checked_lineup(path: Path, offline: bool) -> Lineup:
    """Refuses all that can be refused without downloading, hashing or loading."""
    lineup = Lineup(path)
    try:
        juror_coverage(lineup.battle)
        _check_offline(lineup.battle, offline)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return lineup


def start_battle(path: Path, *, out: Path | None, pull: bool, fresh: bool, offline: bool) -> Finished:
    lineup = checked_lineup(path, offline)
    _check_keys(lineup.battle)
    if lineup.missing:
        _pull_missing(path, lineup, asked=pull, offline=offline)
        lineup = checked_lineup(path, offline)  # their headers say more than their names did
    battle = lineup.verified(byte_progress)
    folder = folder_for(battle, path.stem, out, fresh)
    with writing_run(folder) as record:
        if beginning(record) is None:
            note_beginning(record, battle, date.today())
        else:
            note_settings(record, battle)
        return _play(folder, record, offline)


def _pull_missing(path: Path, lineup: Lineup, *, asked: bool, offline: bool) -> None:
    names, battle = lineup.missing, lineup.battle
    commands = "".join(f"\n  {pull_command(name)}" for name in names)
    refusal = InputError(f"{path} needs models that are not in the store. Add --pull, or run:{commands}")
    if not asked and (offline or not (sys.stdin.isatty() and sys.stderr.isatty())):
        raise refusal
    from appliance.store.pull import Puller, Wish

    with Record(None) as unkept:  # a rejected key must not show only after the download
        run_method(together([]), 0, unkept, Rig(battle.models, date.today()), Watcher(), battle.models)
    puller = Puller(byte_progress, offline=offline)
    for name in names:
        puller.want(Wish(name))
    question = f"Download {size_text(puller.check_disk())} for {printable(', '.join(names))}?"
    if not asked and not click.confirm(question, default=False, err=True):
        raise refusal
    puller.pull()


def resume_battle(run: Path | None, *, max_cost_usd: float | None, retry_failed: bool, offline: bool) -> Finished:
    folder = (
        existing_run(run) if run else next((folder for folder, _ in recorded_runs(finished_too=retry_failed)), None)
    )
    if folder is None:
        raise InputError("There is no unfinished run in runs/. Name the folder of one that lies elsewhere.")
    with writing_run(folder) as record:
        begun = _beginning(folder, record)
        _check_keys(begun.battle)
        if max_cost_usd is not None:
            note_settings(record, replace(begun.battle, max_cost_usd=max_cost_usd))
        if retry_failed and begun.revision == REVISION:
            say(f"Asking {counted(record.forget_failures(), 'failed call')} again.")
        return _play(folder, record, offline)


def report_battle(run: Path) -> Finished:
    folder = existing_run(run)
    with Record(folder / RECORD, write=False) as record:
        return _report(folder, record)


def _play(folder: Path, record: Record, offline: bool) -> Finished:
    if transcript_of(record) and not record.note("retrying"):
        say(f"{folder} is finished; nothing is left to ask.")
        return _report(folder, record)
    begun = _beginning(folder, record)
    battle = begun.battle
    if begun.revision != REVISION:
        raise ApplianceError(f"{folder} was begun by another revision of the method. Finish it with that release.")
    _check_offline(battle, offline)
    if len(record):
        say(f"Resuming {folder}: {counted(len(record), 'call')} already recorded.")
    with _saying_how_to_resume(folder):
        check_unchanged(battle.models, byte_progress)
        rig = Rig(battle.models, begun.today)
        record.add_sitting({"appliance": __version__, **describe_host()})
        with RunProgress(rehearse(play_battle(battle), battle.seed).calls_by_phase) as progress:
            method = play_battle(battle)
            note_transcript(
                record, run_method(method, battle.seed, record, rig, progress, battle.models, battle.max_cost_usd)
            )
        return _report(folder, record)


def _report(folder: Path, record: Record) -> Finished:
    begun = _beginning(folder, record)
    if (transcript := transcript_of(record)) is None:
        raise ApplianceError(f"{folder} is unfinished after {counted(len(record), 'call')}. {_resume_hint(folder)}")
    result = battle_result(record, begun, transcript)
    write_atomically(folder / "report.html", battle_page(result))
    write_atomically(folder / "result.json", as_json(result))
    return Finished(folder, result)


def _beginning(folder: Path, record: Record) -> Begun:
    if (begun := beginning(record)) is None:
        raise ApplianceError(f"{folder} was stopped before it began. Start it again with `appliance battle`.")
    return begun


def _resume_hint(folder: Path) -> str:
    return f"Go on with: appliance resume {shlex.quote(str(folder))}"


@contextmanager
def _saying_how_to_resume(folder: Path) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, OperatorError, OSError) as stop:
        stop.add_note(f"Every finished call is recorded. {_resume_hint(folder)}")
        raise


def _check_keys(battle: Battle) -> None:
    for model in battle.models:
        if isinstance(model.source, Endpoint):
            key_of(model.name, model.source)


def _check_offline(battle: Battle, offline: bool) -> None:
    for model in battle.models:
        if offline and isinstance(model.source, Endpoint) and not model.source.on_home_network:
            raise InputError(
                f"{model.name} is at {model.source.host}, outside this machine and the home network. "
                "Remove that model, or leave out --offline."
            )
