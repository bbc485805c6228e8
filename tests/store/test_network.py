"""Rate limits, refusals, the token, certificates and proxies, for listings, downloads and endpoints alike."""

import asyncio
import os
import socket
import socketserver
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from huggingface_hub import close_session, constants

from appliance.backends.api.transport import http_client
from appliance.core.errors import ApplianceError, InputError
from appliance.core.models import Endpoint
from appliance.core.network import trust_store
from appliance.store import download
from appliance.store.hub import list_repository
from appliance.store.published_headers import PublishedHeaders
from tests.support.hub import run

PULL = ("pull", "a/b:f16")


@pytest.fixture
def here(hub, gguf, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    hub.publish("a/b", {"M-F16.gguf": gguf()})
    yield hub.serve_this_process(monkeypatch, tmp_path)
    close_session()
    trust_store.cache_clear()


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr("appliance.store.hub.time", SimpleNamespace(sleep=(slept := []).append))
    return slept


def read_header():
    return PublishedHeaders(list_repository("a/b")).headers(["M-F16.gguf"])


def ask_endpoint(url):
    async def ask():
        async with http_client(Endpoint("openai-compatible", url, "m"), {}) as client:
            return (await client.get(f"{url}/api/models/a/b")).json()["id"]

    return asyncio.run(ask())


def sending(*answer):
    return lambda exchange, *_: exchange.send(*answer)


@pytest.mark.parametrize("disabled", [False, True])
def test_the_token_is_sent_only_where_the_hub_client_would_send_it(here, monkeypatch, disabled):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", disabled)
    read_header(), run(*PULL)
    assert here.tokens == {"hub": {None if disabled else "Bearer hf_secret"}, "cdn": {None}}


def test_a_gated_repository_says_that_the_token_was_kept_back(here, monkeypatch):
    here.gated["a/b"] = "hf_secret"
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    with pytest.raises(ApplianceError, match=r"gated.*HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        run(*PULL)


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, lambda: {"RateLimit": '"resolvers";r=0;t=120'}),
        (429, lambda: {"Retry-After": "120", "RateLimit": '"resolvers";r=9;t=290'}),
        (503, lambda: {"Retry-After": formatdate(time.time() + 120, usegmt=True)}),
    ],
)
def test_listings_headers_and_downloads_wait_as_long_as_they_are_told(here, waits, caplog, status, headers):
    for request in (read_header, lambda: run(*PULL)):
        here.api_tricks = [lambda exchange: exchange.send(status, {}, headers())]
        here.tricks = [lambda exchange, *_: exchange.send(status, {}, headers())]
        request()
    assert waits == pytest.approx([120] * 4, abs=3) and "Waiting 1" in caplog.text and Path("models.lock").exists()


def test_a_limit_that_names_no_wait_is_outlasted_and_one_of_a_day_is_reported(here, waits):
    here.tricks = [sending(429)] * 7 + [sending(503), sending(429, {}, {"Retry-After": 86400})]
    with pytest.raises(ApplianceError, match=r"Try again in 24\.0 hours"):
        run(*PULL)
    assert sum(waits) > 300


@pytest.mark.parametrize("where", ["listing", "header", "download"])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((403, b"<style>p{}</style><p>Blocked by <b>policy</b></p>"), r"403 for a/b \(Blocked by policy\).*firewall"),
        ((403, {}, {"X-Error-Message": "This token may not read it"}), "This token may not read it"),
        ((401, {}, {"X-Error-Message": "Invalid credentials in Authorization header"}), "rejects the token"),
    ],
)
def test_a_refusal_is_given_its_real_cause(here, where, answer, cause):
    (here.api_tricks if where == "listing" else here.tricks).append(sending(*answer))
    with pytest.raises(ApplianceError, match=cause) as refused:
        read_header() if where == "header" else run(*PULL)
    assert "gated" not in str(refused.value)


def test_a_file_too_large_for_one_request_arrives_in_ranges(here, gguf, monkeypatch):
    here.most_bytes = 100_000
    monkeypatch.setattr(download, "_RANGE_BYTES", here.most_bytes)
    run(*PULL)
    assert [start for _, start in here.downloads] == list(range(0, len(gguf()), here.most_bytes))
    assert run("verify").startswith("OK")


def test_everything_trusts_an_authority_that_the_system_trusts_and_nothing_does_before(here, monkeypatch, tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out company.pem"
    names = "-subj /CN=company -addext subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign"
    subprocess.run([*command.split(), *names.split()], check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("company.pem", "key.pem")
    here.use_tls(context)
    here.serve_this_process(monkeypatch, tmp_path)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    for request in (lambda: run(*PULL), lambda: ask_endpoint(here.url)):
        with pytest.raises((ApplianceError, httpx2.ConnectError), match="system's trust store"):
            request()

    # A test may not change the system's bundle, so it changes where OpenSSL says that the bundle is.
    paths = ssl.get_default_verify_paths()._replace(openssl_cafile="company.pem")
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    close_session()
    trust_store.cache_clear()
    assert read_header() and "a/b:f16" in run(*PULL) and ask_endpoint(here.url) == "a/b"


class Socks5(socketserver.BaseRequestHandler):
    """Leads every host's port to the same port on loopback."""

    def handle(self):
        self.request.recv(3)
        self.request.sendall(b"\5\0")
        self.server.ports.add(port := int.from_bytes(self.request.recv(300)[-2:]))
        with socket.create_connection(("127.0.0.1", port)) as far:
            self.request.sendall(b"\5\0\0\1" + bytes(6))
            threading.Thread(target=self.relay, args=(far, self.request), daemon=True).start()
            self.relay(self.request, far)

    def relay(self, source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(data)


@pytest.fixture
def proxy(here, monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks5) as server:
        server.daemon_threads, server.ports = True, set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{server.server_address[1]}")
        yield server
        server.shutdown()


def test_everything_goes_through_a_socks_proxy_except_to_an_endpoint_at_home(here, proxy):
    assert ask_endpoint(here.url) == "a/b" and not proxy.ports
    assert ask_endpoint(here.url.replace("127.0.0.1", "provider.invalid")) == "a/b"
    assert "a/b:f16" in run(*PULL) and len(proxy.ports) == 2


def test_a_proxy_that_speaks_no_socks_is_named(here, proxy):
    proxy.RequestHandlerClass = lambda request, *_: (request.recv(3), request.sendall(b"HTTP/1.1 400 Bad\r\n\r\n"))
    for request in (lambda: run(*PULL), lambda: ask_endpoint("http://provider.invalid")):
        with pytest.raises((ApplianceError, httpx2.ConnectError), match="ALL_PROXY"):
            request()


@pytest.mark.parametrize(("name", "value"), [("ALL_PROXY", "socks4://me:secret@127.0.0.1"), ("SSL_CERT_FILE", "gone")])
def test_a_setting_that_cannot_be_used_is_named(here, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    trust_store.cache_clear()
    for request in (lambda: run(*PULL), lambda: http_client(Endpoint("openai", "https://provider.invalid", "m"), {})):
        with pytest.raises(InputError, match=name) as refused:
            request()
        assert "secret" not in str(refused.value)
