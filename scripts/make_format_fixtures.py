"""Has a released commit write a store and runs of every kind, for tests/released/.

    python -m scripts.make_format_fixtures COMMIT

It writes tests/formats/VERSION/. Packages that only the release needs, such as httpx and httpx-sse for 0.2.0, go on
PYTHONPATH.
"""

import argparse
import itertools
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import tomli_w
from PIL import Image

from tests.support import tiny_models
from tests.support.chat import ChatServer, is_own
from tests.support.cli import COMMAND, wait_until
from tests.support.hub import Hub

REPOSITORY = Path(__file__).resolve().parents[1]
ROOT = Path("/tmp/appliance-fixtures")  # records hold paths, and this one says nothing about anybody's machine
CODE, STORE, WORK = ROOT / "code", ROOT / "store", ROOT / "work"
PRICE = {"input": 1.0, "output": 10.0}
# The stand-in writes ten tokens, and a leaderboard pools only latencies of the length that was asked for.
SMALL = {"topic": "Tides", "questions": 3, "generation": {"max_tokens": 8}, "speed": {"runs": 2, "max_tokens": 10}}

# Runs under the release. A later one may keep these two names elsewhere.
INTERFACE = """
import json
from appliance.cli.main import main
from appliance.core.battle_file import RunFile

def parameter(each):
    facts = each.to_info_dict()
    limits = {key: facts["type"][key] for key in ("choices", "min", "max") if facts["type"].get(key) is not None}
    return {key: facts.get(key) for key in ("opts", "required", "nargs", "multiple", "is_flag")} | limits

schema = RunFile.model_json_schema()
print(json.dumps({
    "commands": {name: [parameter(each) for each in command.params] for name, command in main.commands.items()},
    "tables": {name: list(table["properties"]) for name, table in {"RunFile": schema, **schema["$defs"]}.items()},
}))
"""


class Release:
    """The command line of a commit, with stand-ins for the Hub and for endpoints."""

    def __init__(self, commit, hub, server):
        shutil.rmtree(ROOT, ignore_errors=True)
        for folder in (CODE, WORK):
            folder.mkdir(parents=True)
        subprocess.run(["tar", "-xC", CODE], input=git("archive", commit), check=True)
        self.hub, self.server, self.finished, self.unfinished = hub, server, {}, {}
        kept = {name: value for name, value in os.environ.items() if name.startswith(("PATH", "OMP_", "LANG"))}
        self.process = {
            "cwd": WORK,
            "text": True,
            "env": kept
            | {"HOME": str(ROOT / "home"), "APPLIANCE_HOME": str(STORE), "HF_ENDPOINT": hub.url}
            | {"PYTHONPATH": f"{CODE}:{os.environ.get('PYTHONPATH', '')}", "HF_HUB_DISABLE_TELEMETRY": "1"},
        }
        assert self.python("import appliance; print(appliance.__file__)").startswith(str(CODE))

    def python(self, source):
        return subprocess.check_output([sys.executable, "-c", source], **self.process)

    def run(self, *arguments, code=0):
        print("appliance", *arguments, file=sys.stderr)
        ended = subprocess.run([*COMMAND, *arguments], capture_output=True, **self.process)
        assert ended.returncode == code, ended.stderr
        return ended.stdout

    def finish(self, name, *arguments, code=0):
        self.run(*arguments, code=code)
        self._keep(self.finished, name, arguments)

    def interrupt(self, name, *arguments, by, at_request=None, after_call=None):
        """Sends the signal `by` while the stand-in holds a request, or once a key like `after_call` is recorded."""
        print("appliance", *arguments, f"until {by.name}", file=sys.stderr)
        requests = itertools.count(1)

        def hold(exchange, body):
            if not at_request or is_own(body) or (number := next(requests)) < at_request:
                return False
            if number == at_request:
                time.sleep(0.3)  # for the replies that are on their way
                process.send_signal(by)
            process.wait()
            return True

        with patch.object(self.server, "trick", hold):
            process = subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL, **self.process)
            if after_call:
                wait_until(lambda: has_recorded(after_call))
                process.send_signal(by)
            assert process.wait() == (-by if by == signal.SIGKILL else 130)
        self._keep(self.unfinished, name, arguments)

    def exhaust(self, name, *arguments):
        self.run(*arguments, code=1)
        self._keep(self.unfinished, name, arguments)

    def _keep(self, runs, name, arguments):
        [folder] = (each for each in (WORK / "runs").iterdir() if each.is_dir())
        assert (folder / "result.json").exists() == (runs is self.finished), name
        (shelf := ROOT / ("finished" if runs is self.finished else "unfinished")).mkdir(exist_ok=True)
        folder.rename(shelf / name)
        runs[name] = list(arguments)


def git(*arguments):
    return subprocess.check_output(["git", "-C", REPOSITORY, *arguments])


def has_recorded(pattern):
    for path in WORK.glob("runs/*/record.sqlite-wal"):
        address = f"{path.with_name('record.sqlite').as_uri()}?mode=ro"
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(address, uri=True)) as record:
            return record.execute("SELECT 1 FROM calls WHERE key LIKE ?", (pattern,)).fetchone()
    return None


def write(name, models, **settings):
    (WORK / f"{name}.toml").write_text(tomli_w.dumps(SMALL | settings | {"models": models}))
    return f"{name}.toml"


def fill_store(release):
    """A pulled file, two that are built from it, and one that is locked where it lies."""
    with patch.multiple(tiny_models, WIDTH=32, FEED_FORWARD=32, LAYERS=2):
        published = tiny_models.write_tiny_model(ROOT / "published.gguf", context=16384)
        tiny_models.write_tiny_model(WORK / "judge-f16.gguf", "sliding-window", seed=1, name="judge", context=16384)
    release.hub.publish("maker/tiny-GGUF", {"tiny-f16.gguf": published.read_bytes()})
    [pulled] = json.loads(release.run("pull", "maker/tiny-GGUF", "--quant", "f16", "--json"))["models"]
    for quant in ("q8_0", "q4_0"):
        release.run("quantize", pulled["name"], "--quant", quant, "--name", f"tiny:{quant}")
    release.run("add", "judge-f16.gguf")
    return pulled["name"]


def write_inputs():
    (WORK / "text.txt").write_text("The moon lifts the sea.\n")
    (WORK / "prompts.csv").write_text("category,prompt,notes\nsums,What is 2 and 2?,4\nsea,What is a neap tide?,\n")
    scenario = {"name": "wrong-size", "briefing": "You sell shoes.", "turns": ["They are too small.", "A refund?"]}
    (WORK / "scenarios.toml").write_text(tomli_w.dumps({"scenarios": [scenario]}))
    (WORK / "images").mkdir()
    for number in range(6):
        Image.new("RGB", (8, 8), (40 * number, 90, 90)).save(WORK / f"images/{number}.png")
    (WORK / "images/labels.csv").write_text("file,defect\n" + "".join(f"{n}.png,{n % 2}\n" for n in range(6)))


def make_runs(release, reference):
    server, stop, kill = release.server, signal.SIGINT, signal.SIGKILL
    quants = [{"model": f"tiny:{quant}", "role": "answeronly"} for quant in ("q8_0", "q4_0")]
    local = [*quants, {"model": "judge:f16", "role": "judgeonly"}]
    terse = [*quants, local[-1] | {"max_tokens": 8}]  # too few for a verdict in writing
    peers = [server.model(name, price=PRICE) for name in "abc"]
    players = [peer | {"role": "answeronly"} for peer in peers]
    judged = players + [server.model(name, role="judgeonly", price=PRICE) for name in ("x", "y")]
    council = {"councils": [{"name": "council", "members": ["b", "c"]}]}
    grade, arena = {"grade": {"prompts": "prompts.csv"}}, {"arena": {"scenarios": "scenarios.toml"}}
    # Other texts than those two have, because a leaderboard counts the same evidence once.
    cycle, parcel = {"grade": {"categories": "knowledge", "per_category": 2}}, {"arena": {"scenarios": ["late-parcel"]}}
    on_quants = {"questions": ["Why two tides a day?", "What is a neap tide?"], "fidelity": {"reference": reference}}
    fidelity = ["fidelity", "--reference", reference, "tiny:q8_0", "tiny:q4_0"]

    release.finish("fidelity", *fidelity)
    shutil.rmtree(STORE / "references")  # megabytes, which the docs allow to delete
    release.interrupt("fidelity", *fidelity, by=stop, after_call="answer/%")
    shutil.rmtree(STORE / "references")

    for name, arguments, when in [
        ("battle-2-local", ["battle", write("local-2", local, **on_quants)], {"after_call": "fidelity/%"}),
        (
            "battle-1-local",
            ["battle", write("local-1", local, method="1.0", **on_quants)],
            {"after_call": "duel/%", "by": kill},
        ),
        ("fidelity-text", [*fidelity, "--text", "text.txt"], {"after_call": "fidelity/%"}),
        ("speed-local", ["speed", write("timed", quants), "--depth", "64"], {"after_call": "speed/%"}),
        ("battle-2", ["battle", write("peers-2", peers)], {"at_request": 40, "by": kill}),
        ("battle-1", ["battle", write("peers-1", peers, method="1.0")], {"at_request": 40}),
        ("speed", ["speed", "peers-2.toml", "--location", "the shed"], {"at_request": 4}),
        ("grade", ["grade", write("grade", judged, **grade)], {"at_request": 14}),
        ("arena", ["arena", write("arena", judged, **arena)], {"at_request": 8}),
        ("arena-council", ["arena", write("council", judged, **parcel, **council)], {"at_request": 12, "by": kill}),
        (
            "vision",
            ["vision", write("vision", players, vision={"images": "images"}, **council)],
            {"at_request": 12},
        ),
        ("monitor", ["monitor", write("monitor", judged, **cycle), "--once"], {"at_request": 20}),
        ("ping", ["ping", write("ping", [peer | {"concurrency": 1} for peer in peers])], {"at_request": 3}),
    ]:
        release.interrupt(name, *arguments, **{"by": stop} | when)
        release.finish(name, *arguments)

    release.exhaust("battle-budget", "battle", write("budget", peers, max_cost_usd=0.012))
    release.finish("battle-no-verdict", "battle", write("terse", terse, method="1.0", **on_quants))
    release.finish("grade-local", "grade", write("grade-local", local, **grade))

    def refuse_c(exchange, body):
        if refused := body["model"] == "c" and any(word in str(body["messages"]) for word in ("neap", "pong")):
            exchange.send(400, {"error": {"message": "not today"}})
        return refused

    with patch.object(server, "trick", refuse_c):
        release.finish("battle-failures", "battle", write("failures", peers, questions=on_quants["questions"]))
        release.finish("ping-failures", "ping", "ping.toml", code=1)


def documented_files():
    """The shipped files, and the TOML blocks of the docs."""
    files = [CODE / "quants.toml", *sorted(CODE.glob("examples/*.*"))]
    texts = {str(path.relative_to(CODE)): path.read_text() for path in files}
    for page in [CODE / "README.md", *sorted(CODE.glob("docs/*.md"))]:
        for number, block in enumerate(re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL), 1):
            texts[f"{page.relative_to(CODE)}#{number}"] = block
    return texts


def pack(archive):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(archive, "w:xz") as tar:
        for name in ("store", "work", "finished", "unfinished"):
            for path in (ROOT / name).rglob("*"):
                for private in (REPOSITORY, Path(sys.prefix)):
                    assert not path.is_file() or bytes(private) not in path.read_bytes(), f"{path} names {private}"
            tar.add(ROOT / name, name, filter=anonymous)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    commit = git("rev-parse", parser.parse_args().commit).decode().strip()
    with Hub() as hub, ChatServer() as server:
        release = Release(commit, hub, server)
        folder = REPOSITORY / "tests/formats" / release.run("--version").split()[-1]
        if folder.exists():
            sys.exit(f"{folder} exists, and what a release wrote is never changed.")
        write_inputs()
        make_runs(release, fill_store(release))
        printed = {name: json.loads(release.run(name, "--json")) for name in ("list", "verify")}
        printed["leaderboard"] = json.loads(release.run("leaderboard", "--runs", "../finished", "--json"))
        (WORK / "printed.json").write_text(json.dumps(printed))
        made = {"commit": commit, "root": str(ROOT), "url": server.url}
        made |= {"finished": release.finished, "unfinished": release.unfinished}
        interface = json.loads(release.python(INTERFACE)) | {"files": documented_files()}
    folder.mkdir()
    pack(folder / "written.tar.xz")
    for name, document in {"written": made, "interface": interface}.items():
        (folder / f"{name}.json").write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
