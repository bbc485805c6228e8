"""Simulated cards, and llama.cpp's own rpc-server on loopback."""

import socket
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest

from appliance.backends.llama.hardware import Offload
from appliance.gguf.header import read_header
from appliance.gguf.shape import shape_of
from tests.support.cli import wait_until

TOOLS = Path(__file__).parents[2] / ".engine_cache/tools"
RESERVE_MIB = 1024
# What llama.cpp finds free on cards that are sold with so many gigabytes, in MiB.
RIGS = {"12": [11500], "16": [15600], "24": [23800], "2x12": [11500, 11500], "2x24": [23800, 23800]}


def build_simulated_gpu(target):
    packages, source = Path(sysconfig.get_path("platlib")), Path(__file__).with_name("simulated_gpu.c")
    folders = [f"-I{packages / 'include'}", f"-L{packages / 'llama_cpp/lib'}"]
    subprocess.run(["cc", "-shared", "-fPIC", source, *folders, "-lggml", "-lggml-base", "-o", target], check=True)
    return target


def on_first_card(path):
    """The whole model, or the CPU where there is no card. It loads llama.cpp into this process."""
    from appliance.backends.llama.devices import cards_of

    layers, cards = len(shape_of([read_header(path)]).layers), tuple(cards_of(None)[:1])
    return Offload(layers, cards, (layers,) * len(cards))


def tool(name):
    if not (TOOLS / name).exists():
        pytest.skip(f"no {name}; scripts/build-test-tools builds it")
    return TOOLS / name


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@contextmanager
def rpc_server(environment, port=None):
    """Yields the process, with its HOST:PORT as `address`."""
    port, quiet = port or unused_port(), subprocess.DEVNULL

    def is_up():
        assert process.poll() is None, "the rpc-server did not start"
        with socket.socket() as attempt:
            return attempt.connect_ex(("127.0.0.1", port)) == 0

    command = [tool("rpc-server"), "--port", str(port), "--threads", "1"]
    with subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet) as process:
        try:
            wait_until(is_up)
            process.address = f"127.0.0.1:{port}"
            yield process
        finally:
            process.kill()
