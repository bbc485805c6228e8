"""What 0.2.0 wrote, as scripts/make_format_fixtures.py packed it.

The tests of this folder use only the command line, SQLite and files, so they hold however the source is arranged.

The release ran in a folder and against a port that are gone. So `unpack` puts the test's own in their place in the
store's links and in the battle files, and `repoint` does so in a record. Nothing else is changed.
"""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

RELEASE = Path(__file__).parents[1] / "formats/0.2.0"
MADE = json.loads((RELEASE / "written.json").read_text())


def unpack(root, url):
    """Gives store/, work/, finished/ and unfinished/."""
    with tarfile.open(RELEASE / "written.tar.xz") as archive:
        archive.extractall(root, filter=lambda member, _: _moved(member, root))
    for file in root.glob("work/*.toml"):
        file.write_text(file.read_text().replace(MADE["url"], url))
    return root


def _moved(member, root):
    return member.replace(linkname=member.linkname.replace(MADE["root"], str(root)), uid=None, gid=None, deep=False)


def repoint(run, root, url):
    """Settings hold the endpoints' address. Settings and requests hold the paths of images."""
    with closing(sqlite3.connect(run / "record.sqlite")) as record, record:
        for old, new in [(MADE["url"], url), (MADE["root"], str(root))]:
            record.execute("UPDATE notes SET value = replace(value, ?, ?)", (old, new))
            record.execute("UPDATE calls SET request = replace(request, ?, ?)", (old, new))


def calls_of(run):
    with closing(sqlite3.connect(run / "record.sqlite")) as record:
        return set(record.execute("SELECT key, request, reply, finished_at FROM calls"))


def printed(root, command):
    """What the release printed with --json, once it had written everything."""
    return json.loads((root / "work/printed.json").read_text().replace(MADE["root"], str(root)))[command]


def changes(old, new, path=""):
    """Yields the path, such as `ranking[].score`, of each old value that is gone or another. New keys are no change."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            inner = f"{path}.{key}".lstrip(".")
            yield from changes(value, new[key], inner) if key in new else [f"{inner} is gone"]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for before, now in zip(old, new, strict=True):
            yield from changes(before, now, f"{path}[]" if isinstance(before, dict) else path)
    elif isinstance(old, float) and isinstance(new, float):
        yield from [path] if abs(new - old) > 1e-9 + 1e-6 * abs(old) else []
    elif old != new:
        yield path
