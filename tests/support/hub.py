"""A stand-in for the Hugging Face Hub. As the Hub does, it pages listings and redirects bytes to another origin."""

import hashlib
import json
import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from click.testing import CliRunner
from huggingface_hub import close_session, constants

from appliance.cli import machine_commands, store_commands
from tests.support.servers import Server

PAGE = 3


def sha256(content):
    if isinstance(content, Path):
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return hashlib.sha256(content).hexdigest()


def run(*arguments):
    """A store command in this process, which is many times quicker. Returns its stdout, and raises its error."""
    commands = {each.name: each for each in (*machine_commands.COMMANDS, *store_commands.COMMANDS)}
    return CliRunner().invoke(commands[arguments[0]], list(map(str, arguments[1:])), catch_exceptions=False).stdout


class Hub:
    def __init__(self):
        self.commits = defaultdict(dict)  # repository -> commit -> name -> sha256; the last is main
        self.blobs = {}  # sha256 -> bytes, or the path of a large file
        self.gated = {}  # repository -> the token that opens it
        self.tricks = []  # one for each of the next downloads: called with the exchange, the bytes and the start
        self.api_tricks = []  # one for each of the next requests to the Hub itself: called with the exchange
        self.most_bytes = None  # that the file server gives to one request
        self.downloads = []  # (sha256, first byte)
        self.tokens = {"hub": set(), "cdn": set()}
        self._api, self._cdn = Server(self._answer), Server(self._serve_bytes)
        self.url = self._api.url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._api.__exit__()
        self._cdn.__exit__()

    def serve_this_process(self, monkeypatch, tmp_path):
        """The Hub client reads its variables once, when it is imported."""
        monkeypatch.setattr(constants, "ENDPOINT", self.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", self.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf/hub"))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "hf/token"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        close_session()
        return self

    def use_tls(self, context):
        for server in (self._api, self._cdn):
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        self.url = self._api.url

    def publish(self, repository, files, hashed=True):
        """Files of many gigabytes that are never downloaded need not be `hashed`."""
        hashes = {name: sha256(content if hashed else name.encode()) for name, content in files.items()}
        self.blobs |= {hashes[name]: content for name, content in files.items()}
        commit = hashlib.sha1(json.dumps([hashes, len(self.commits[repository])]).encode()).hexdigest()
        self.commits[repository][commit] = hashes
        return commit

    def _size(self, digest):
        content = self.blobs[digest]
        return content.stat().st_size if isinstance(content, Path) else len(content)

    def _answer(self, exchange):
        url, token = urlsplit(exchange.path), exchange.headers.get("Authorization")
        self.tokens["hub"].add(token)
        if self.api_tricks:
            return self.api_tricks.pop(0)(exchange)
        api = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree|commits)/([^/]+))?", url.path)
        file = re.fullmatch(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)", url.path)
        if not (route := api or file):
            return exchange.send(404, {})
        repository, kind, revision = route.groups()[:3]
        if not (commits := self.commits.get(repository)):
            return exchange.send(401, {}, {"X-Error-Code": "RepoNotFound"})
        commit = list(commits)[-1] if revision in (None, "main") else revision
        if commit not in commits:
            return exchange.send(404, {}, {"X-Error-Code": "RevisionNotFound"})
        shut_out = repository in self.gated and token != f"Bearer {self.gated[repository]}"
        if kind == "tree":
            return self._list(exchange, url, commits[commit], shut_out)
        if kind == "commits":
            about = {"authors": [], "date": "2027-01-01T00:00:00.000Z", "title": "", "message": ""}
            return exchange.send(200, [{"id": each, **about} for each in reversed(commits)])
        if kind != "resolve":
            return exchange.send(200, {"id": repository, "sha": commit})
        if shut_out:
            return exchange.send(401, {}, {"X-Error-Code": "GatedRepo"})
        if not (digest := commits[commit].get(unquote(file[4]))):
            return exchange.send(404, {}, {"X-Error-Code": "EntryNotFound"})
        linked = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{digest}"', "X-Linked-Size": self._size(digest)}
        return exchange.send(302, b"", {"Location": f"{self._cdn.url}/{digest}", **linked})

    def _list(self, exchange, url, files, shut_out):
        folders = sorted({name.rpartition("/")[0] for name in files} - {""})
        entries = [{"type": "directory", "path": folder, "oid": "0" * 40} for folder in folders]
        for name, digest in files.items():
            lfs = {"oid": "*" * 64 if shut_out else digest, "size": self._size(digest), "pointerSize": 134}
            entries.append({"type": "file", "path": name, "size": lfs["size"], "oid": "1" * 40, "lfs": lfs})
        first = int(parse_qs(url.query).get("cursor", ["0"])[0])
        link = {"Link": f'<{self.url}{url.path}?cursor={first + PAGE}>; rel="next"'}
        exchange.send(200, entries[first : first + PAGE], link if first + PAGE < len(entries) else {})

    def _serve_bytes(self, exchange):
        self.tokens["cdn"].add(exchange.headers.get("Authorization"))
        digest = exchange.path.lstrip("/")
        content, size = self.blobs[digest], self._size(digest)
        start, end = re.fullmatch(r"bytes=(\d+)-(\d*)", exchange.headers.get("Range", "bytes=0-")).groups()
        start, end = int(start), min(int(end) + 1, size) if end else size
        self.downloads.append((digest, start))
        if self.tricks:
            return self.tricks.pop(0)(exchange, content, start)
        if self.most_bytes and end - start > self.most_bytes:
            return exchange.send(400, b"<h1>400</h1>")
        partial = {"Content-Range": f"bytes {start}-{end - 1}/{size}"} if "Range" in exchange.headers else {}
        exchange.begin(206 if partial else 200, {"Content-Length": end - start, "ETag": f'"{"e" * 64}"', **partial})
        if exchange.command == "HEAD":
            return None
        if isinstance(content, Path):
            with content.open("rb") as file:
                return exchange.connection.sendfile(file, start, end - start)
        return exchange.wfile.write(content[start:end])
