"""A model hub on loopback, whose branches can move and whose downloads can fail or stall."""

import contextlib
import hashlib
import json
import math
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_CHUNK = 1 << 20
_API = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+)(?:/(.+))?)?").fullmatch
_FILE = re.compile(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)").fullmatch


class Hub:
    def __init__(self):
        self._commits, self._branches = {}, {}
        self.requests, self.sent = [], []  # paths; and the names of the files that went out
        self.refused, self.stalled = set(), set()  # each a commit and a file
        self.go_on = threading.Event()
        self.is_stalling = False
        self.rate = math.inf  # bytes a second, for each file
        self.has_history = True  # without it, any revision gets the newest commit of `main`
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.go_on.set()
        self._server.shutdown()
        self._server.server_close()

    def push(self, name, files, branch="main"):
        """Files are given by path, as text or bytes. Returns the branch's new commit."""
        commit = hashlib.sha1(f"{name} {len(self._commits)}".encode()).hexdigest()
        encoded = {path: c.encode() if isinstance(c, str) else c for path, c in files.items()}
        self._commits[name, commit] = {p: (c, _git_id(c)) for p, c in encoded.items()}
        self._branches[name, branch] = commit
        return commit

    def answer(self, method, url):
        """A status, headers and a body."""
        self.requests.append(path := urlsplit(url).path)
        if not (found := _API(path) or _FILE(path)):
            return 404, {}, b""
        name, kind, revision, file = map(unquote, found.groups(""))
        revision = revision if revision and self.has_history else "main"
        commit = self._branches.get((name, revision), revision)
        if (files := self._commits.get((name, commit))) is None:
            known = (name, "main") in self._branches
            return 404, {"X-Error-Code": "RevisionNotFound" if known else "RepoNotFound"}, b""
        headers = {"X-Repo-Commit": commit}
        if kind == "resolve" and file in files:
            return self._send(method, commit, file, *files[file])
        if kind in ("", "revision"):
            siblings = [{"rfilename": each} for each in files]
            return 200, {}, json.dumps({"id": name, "sha": commit, "siblings": siblings}).encode()
        listed = [
            {"type": "file", "path": each, "size": len(content), "oid": id}
            for each, (content, id) in files.items()
            if kind == "tree" and each.startswith(f"{file}/" if file else "")
        ]
        if listed:
            return 200, {}, json.dumps(listed).encode()
        return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""

    def _send(self, method, commit, file, content, id):
        if (commit, file) in self.refused:
            return 403, {}, b""
        if method == "GET":
            if (commit, file) in self.stalled:
                self.is_stalling = True
                self.go_on.wait()
            self.sent.append(file)
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{id}"'}, content


def _git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        part = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        # vLLM reads the head of the weights in this way. That is no download of them.
        status, headers, body = self.server.hub.answer("HEAD" if part else self.command, self.path)
        if part and status == 200:
            status, body = 206, body[int(part[1]) : int(part[2]) + 1]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            began = time.monotonic()
            with contextlib.suppress(ConnectionError):
                for start in range(0, len(body), _CHUNK):
                    time.sleep(max(0, began + start / self.server.hub.rate - time.monotonic()))
                    self.wfile.write(body[start : start + _CHUNK])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
