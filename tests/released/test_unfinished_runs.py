"""A run of 0.2.0 that was stopped by Ctrl-C, kill -9 or its budget goes on, and asks nothing twice."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.released.unpacking import MADE, calls_of, changes, repoint
from tests.support.cli import appliance_json

LOCAL = ("battle-1-local", "battle-2-local", "fidelity", "fidelity-text", "speed-local")
OWN_PHASES = ("check/", "warm-up/")  # the scheduler makes these anew in each attempt
# The command that began a run must find it too, although today's files give more settings.
COMMANDS = {name: MADE["unfinished"][name] for name in ("battle-1", "battle-2-local", "grade", "arena", "vision")}
COMMANDS["battle-budget"] = ["resume", "--max-cost-usd", 1]


def meaning(request):
    """Format 1 spells out defaults and hints for caches, which format 2 leaves out."""
    stated = json.loads(request, object_hook=lambda fields: {key: value for key, value in fields.items() if value})
    return json.dumps({key: value for key, value in stated.items() if key not in ("reusable", "stem")}, sort_keys=True)


@pytest.mark.parametrize("name", MADE["unfinished"])
def test_it_goes_on_to_its_end(written, server, name):
    stopped, run = written / "unfinished" / name, Path("runs", name)
    if name not in LOCAL:  # so the log that kill -9 left of battle-1-local is first opened by the command
        repoint(stopped, written, server.url)
    shutil.copytree(stopped, run)
    before = calls_of(stopped)
    if name == "battle-2-local":  # the changelog's step for a file that names no method
        (file := Path(COMMANDS[name][1])).write_text(f'method = "2.0"\n{file.read_text()}')

    result = appliance_json(*COMMANDS.get(name, ["resume"]))
    assert list(Path("runs").iterdir()) == [run] and json.loads((run / "result.json").read_text()) == result
    # A reply that today's method does not use stays, under another key.
    after = {(re.sub(r"^replaced/row\d+/", "", key), *rest) for key, *rest in calls_of(run)}
    assert before and before < after
    new = [(request, json.loads(reply)) for key, request, reply, _ in after - before if not key.startswith(OWN_PHASES)]
    asked = [meaning(request) for request, reply in new if not reply.get("details", {}).get("reused")]
    assert new and not set(asked) & {meaning(request) for _, request, *_ in before}
    assert len(server.asked()) == (0 if name in LOCAL else len(asked))

    whole = json.loads((written / "finished" / name.replace("budget", "2") / "result.json").read_text())
    assert whole.keys() <= result.keys()
    identity = {key: whole[key] for key in ("kind", "method", "method_revision", "seed") if key in whole}
    assert list(changes(identity, result)) == []
    for table in ("questions", "answers", "ranking", "speed", "fidelity", "grading", "standings", "detection"):
        assert len(result.get(table, [])) == len(whole.get(table, [])), table
    assert not [warning for warning in result["warnings"] if "failed, such as" in warning]
