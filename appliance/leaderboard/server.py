"""A read-only web server. It looks a request up among known names, and never uses it as a path."""

import ipaddress
import os
import socket
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from appliance.core.errors import ApplianceError
from appliance.core.run_folder import PAGE, RESULT
from appliance.leaderboard.reading import read_runs
from appliance.leaderboard.site import Site

_TYPES = {"html": "text/html", "json": "application/json", "csv": "text/csv"}
_HEADERS = {
    # The report.html in a stranger's run folder could hold scripts.
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class ResultServer(ThreadingHTTPServer):
    def __init__(self, runs: Path, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise ApplianceError(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another.") from error
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_port}/"
        self._runs = runs
        self._building = threading.Lock()
        self._built: tuple[object, Site] | None = None

    def answers_to(self, host_header: str) -> bool:
        """A server on loopback answers only to loopback names, which stops DNS rebinding."""
        if not ipaddress.ip_address(self.socket.getsockname()[0]).is_loopback:
            return True
        with suppress(ValueError):
            name = urlsplit(f"//{host_header}").hostname
            return name == "localhost" or ipaddress.ip_address(name or "").is_loopback
        return False

    def content(self, name: str) -> bytes | None:
        site = self._site()
        if name in site.files:
            return site.files[name]()
        match name.split("/"):
            case ["runs", run, file] if run in site.runs.digests and file in (PAGE, RESULT):
                path = self._runs / run / file
                return path.read_bytes() if path.is_file() and not path.is_symlink() else None
        return None

    def _site(self) -> Site:
        with self._building:
            entries = os.scandir(self._runs) if self._runs.exists() else ()
            state = {entry.name: entry.stat(follow_symlinks=False).st_mtime_ns for entry in entries}
            if self._built is None or self._built[0] != state:
                self._built = state, Site(read_runs(self._runs), links_reports=True)
            return self._built[1]


class _Handler(BaseHTTPRequestHandler):
    server: ResultServer
    server_version, sys_version = "appliance", ""
    timeout = 30

    def do_GET(self) -> None:
        name = unquote(self.path.partition("?")[0]).removeprefix("/") or "index.html"
        if not self.server.answers_to(self.headers.get("Host", "localhost")):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Use the address that appliance serve printed")
        elif (body := self.server.content(name)) is None:
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            self.send_response(HTTPStatus.OK)
            kind = f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8"
            for header, value in {"Content-Type": kind, "Content-Length": str(len(body)), **_HEADERS}.items():
                self.send_header(header, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object, **__: object) -> None: ...
