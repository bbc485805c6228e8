"""Runs within the test's process, through the Python interface."""

import json

import appliance
from appliance.cli.run_progress import TerminalProgress
from appliance.config.resolution import ResolvedConfig
from appliance.core.run_folder import PAGE, RUNS, SUMMARY
from appliance.runs.preflight import Workspace, configure
from appliance.runs.reports import report_again
from appliance.runs.runner import resume_run


class Played(dict):
    """A run's result.json, which also knows the run's other files."""

    def __init__(self, result):
        super().__init__(json.loads(result.to_json()))
        self.folder = result.folder

    @property
    def page(self):
        return (self.folder / PAGE).read_text()

    @property
    def summary(self):
        return (self.folder / SUMMARY).read_text()


def run_here(source, kind="battle", **options):
    return Played(appliance.run(source, kind=kind, **{"offline": True, "progress": TerminalProgress()} | options))


def resume_here(folder=None, *, max_cost_usd=None, retry_failed=False, offline=True):
    workspace = Workspace(offline=offline, progress=TerminalProgress())
    return Played(resume_run(folder, workspace, max_cost_usd=max_cost_usd, retry_failed=retry_failed))


def report_here(folder):
    return Played(report_again(folder, RUNS, TerminalProgress()))


def settings_in(file, kind="battle"):
    return ResolvedConfig(configure(kind, [str(file)])).settings
