"""The devices that llama.cpp can offload to, of any vendor, here or behind an rpc-server."""

import ctypes
import os
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p

import psutil

from appliance.backends.llama.hardware import Card
from appliance.backends.llama.library import LlamaError, clear_log, function
from appliance.core.errors import OperatorError

_DEDICATED, _INTEGRATED = 1, 2
_KEEPALIVE_S, _MOST_SILENCE_S = 15, 90

_device_count = function("ggml_backend_dev_count", c_size_t)
_device_at = function("ggml_backend_dev_get", c_void_p, c_size_t)
_type_of = function("ggml_backend_dev_type", c_int, c_void_p)
_name_of = function("ggml_backend_dev_name", c_char_p, c_void_p)
_read_properties = function("ggml_backend_dev_get_props", None, c_void_p, c_void_p)
_registry_named = function("ggml_backend_reg_by_name", c_void_p, c_char_p)
_registry_procedure = function("ggml_backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)
_registry_size = function("ggml_backend_reg_dev_count", c_size_t, c_void_p)
_registry_device = function("ggml_backend_reg_dev_get", c_void_p, c_void_p, c_size_t)


class _Properties(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("free", c_size_t),
        ("total", c_size_t),
        ("type", c_int),
        ("device_id", c_char_p),
        ("capabilities", c_bool * 32),
    )


def cards_of(server: str | None) -> list[Card]:
    """Lists the cards of an rpc-server, or of this machine. Asking a CUDA card takes some of its memory."""
    cards: list[Card] = []
    for name, device in _devices(server).items():
        _read_properties(device, ctypes.byref(found := _Properties()))
        pci_id = found.device_id and found.device_id.decode(errors="replace")
        if pci_id and any(card.pci_id == pci_id for card in cards):
            continue  # one card that two backends can drive
        description = "rpc-server" if server else found.description.decode(errors="replace")
        integrated = found.type == _INTEGRATED
        cards.append(Card(name, len(cards), description, found.total, found.free, pci_id, server, integrated))
    return cards


def pointers_to(cards: Sequence[Card]) -> dict[Card, int]:
    try:
        return {card: _devices(card.server)[card.device] for card in cards}
    except KeyError as error:
        raise OperatorError(f"llama.cpp no longer finds the device {error}. Run: appliance doctor") from error


def supports_rpc() -> bool:
    return bool(_registry_named(b"RPC"))


def _devices(server: str | None) -> dict[str, int]:
    if server:
        clear_log()
        add_server = _registry_procedure(_registry_named(b"RPC"), b"ggml_backend_rpc_add_server")
        if not (registry := ctypes.CFUNCTYPE(c_void_p, c_char_p)(add_server)(server.encode())):
            raise LlamaError
        return {f"RPC{n}[{server}]": _registry_device(registry, n) for n in range(_registry_size(registry))}
    devices = [_device_at(number) for number in range(_device_count())]
    # As in llama.cpp, an integrated GPU serves only where there is no other.
    dedicated, integrated = ([each for each in devices if _type_of(each) == kind] for kind in (_DEDICATED, _INTEGRATED))
    return {_name_of(device).decode(): device for device in dedicated or integrated}


def keep_connections_checked() -> None:
    """Turns on TCP keepalive, or llama.cpp would wait for ever on an rpc-server that has lost power or network."""

    def check() -> None:
        while True:
            for connection in psutil.Process().net_connections("tcp"):
                with suppress(OSError), socket.socket(fileno=os.dup(connection.fd)) as duplicate:
                    duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
                    duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_S)
                    duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _KEEPALIVE_S)
                    # This limit also holds for data that is never acknowledged, which keepalive does not watch.
                    duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _MOST_SILENCE_S * 1000)
            time.sleep(_KEEPALIVE_S)

    threading.Thread(target=check, daemon=True).start()
