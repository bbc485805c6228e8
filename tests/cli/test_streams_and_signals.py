"""Whatever a shell does to the command's streams, or whenever Ctrl-C comes, there is no traceback."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.cli import COMMAND


def in_shell(line):
    return subprocess.run(["sh", "-c", f'"$@" {line}', "sh", *COMMAND], capture_output=True, text=True)


@pytest.mark.parametrize("line", ["list --json >&-", "list >/dev/full", "--help >/dev/full", "--version >&-"])
def test_a_result_that_cannot_be_written_is_one_message(line):
    ended = in_shell(line)
    assert ended.returncode == 1 and ended.stderr.startswith("Error: Cannot write to stdout")
    assert ended.stderr.count("\n") == 1


def test_a_reader_that_has_left_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run([*COMMAND, "list", "--json"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (1, b"")


@pytest.mark.parametrize("redirection", ["2>&- <&-", "2>/dev/full"])
def test_messages_that_cannot_be_written_change_neither_result_nor_exit_code(redirection):
    assert json.loads(in_shell(f"list --json {redirection}").stdout)["models"] == []
    refused = in_shell(f"remove nothing {redirection}")
    assert (refused.returncode, refused.stdout) == (2, "")


AT_AN_IMPORT = """
import runpy, signal, sys, time

def interrupt(*_):
    signal.raise_signal(signal.SIGINT)

def in_a_class_body():
    type("Made", (), {{"field": type("Field", (), {{"__set_name__": interrupt}})()}})

def in_a_finalizer():
    type("Dropped", (), {{"__del__": interrupt}})()
    time.sleep(30)

sys.addaudithook(lambda event, details: event == "import" and details[0] == "{module}" and {how}())
sys.argv[1:] = ["list"]
runpy.run_module("appliance", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("module", "how"),
    [
        ("click", "interrupt"),
        ("pydantic", "interrupt"),
        ("pydantic", "in_a_class_body"),
        ("pydantic", "in_a_finalizer"),
    ],
)
def test_ctrl_c_during_start_up_stops_with_130(module, how):
    code = AT_AN_IMPORT.format(module=module, how=how)
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (130, "\nStopped.\n")
