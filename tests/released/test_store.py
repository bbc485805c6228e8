"""The lock and the store of 0.2.0: a pulled file, two quants that were built from it, and a file that was added."""

from pathlib import Path

from tests.released.unpacking import changes, printed
from tests.support.cli import appliance, appliance_json


def weights(root):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in root.glob("store/*/*/*.gguf")}


def test_it_lists_and_verifies_with_nothing_fetched_or_built_again(written, hub):
    files, lock = weights(written), Path("models.lock").read_text()
    for command in ("list", "verify"):
        assert list(changes(printed(written, command), appliance_json(command))) == []
    assert len(appliance_json("pull")["models"]) == len(files) == 4
    assert (weights(written), Path("models.lock").read_text()) == (files, lock)
    assert hub.tokens == {"hub": set(), "cdn": set()}  # each request would have left its token, or None


def test_remove_deletes_a_built_file_and_spares_an_added_one(written):
    appliance("remove", "tiny:q4_0", "judge:f16")
    assert sorted(path.name for path in weights(written)) == ["q8_0.gguf", "tiny-f16.gguf"]
    assert Path("judge-f16.gguf").is_file()
