"""Starts commands on hosts that share a store, and watches them. For tests and benchmarks."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hosts import Host
from warmstart.identity.interpreter import is_bytecode
from warmstart.snapshot.manifest import Unusable, read_head

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "lab/workloads"
WARMSTART = Path(sys.executable).with_name("warmstart")

# The caller's settings must not reach a run, but for those that downloads need.
_KEPT = ("PATH", "HOME", "HF_", "SSL_", "REQUESTS_CA", "CURL_CA", "LANG")


def environment(name):
    """The `bin` of an environment that `lab/setup` has made."""
    path = (ROOT / ".envs" / name).resolve() / "bin"
    if not path.is_dir():
        raise FileNotFoundError(f"there is no {name} environment: run `lab/setup {name}`")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, timeout=60, what="the condition"):
    give_up = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > give_up:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.05)
    return result


class Job:
    """A command, with its output in files."""

    def __init__(self, process, folder):
        self.process = process
        self._folder = folder

    @property
    def out(self):
        return (self._folder / "out").read_text(errors="replace")

    @property
    def err(self):
        return (self._folder / "err").read_text(errors="replace")

    @property
    def result(self):
        """The JSON on its last line of output, once it has succeeded."""
        return json.loads(self.finish().out.splitlines()[-1])

    @property
    def report(self):
        return json.loads((self._folder / "report.json").read_text())

    @property
    def is_ready(self):
        return (self._folder / "report.json").exists() and self.report["ready"]

    def finish(self, status=0, timeout=900):
        actual = self.process.wait(timeout)
        assert actual == status, (
            f"status {actual}, not {status}\n{self.out[-4000:]}\n{self.err[-4000:]}"
        )
        return self

    def says(self, text, timeout=60):
        """Wait until `text` is in its output."""

        def said():
            ended = self.process.poll() is not None
            found = text in self.err + self.out
            assert found or not ended, f"it ended without {text!r}\n{self.out}\n{self.err}"
            return found

        until(said, timeout, repr(text))
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(120)


class Cluster:
    def __init__(self):
        self.shared = Path(tempfile.mkdtemp(dir="/tmp"))  # short: vLLM puts sockets under TMPDIR
        self.store = self.shared / "store"
        self.env = {name: value for name, value in os.environ.items() if name.startswith(_KEPT)}
        self.env["WARMSTART_STORE"] = str(self.store)
        (self.shared / "local").mkdir()
        self._hosts = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self._hosts:
            host.close()
        shutil.rmtree(self.shared, ignore_errors=True)

    def host(self, **options):
        self._hosts.append(Host(self.shared / "local", **options))
        return self._hosts[-1]

    def start(self, argv, *, on=None, env=None, **options):
        """Any command. Without `on` it gets a fresh host."""
        folder = Path(tempfile.mkdtemp(dir=self.shared))
        env = self.env | {"WARMSTART_REPORT": str(folder / "report.json")} | (env or {})
        with (folder / "out").open("wb") as out, (folder / "err").open("wb") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            return Job((on or self.host()).start(argv, env, **streams | options), folder)

    def run(self, *argv, **options):
        return self.start([WARMSTART, "run", *argv], **options)

    def snapshots(self):
        """Of compiled code. Whether there is bytecode too depends on what was imported before."""
        return [path for path in self.all_snapshots() if not _is_bytecode(path)]

    def all_snapshots(self):
        return sorted(self.store.glob("v1/snapshots/*/[0-9]*"))


def _is_bytecode(path):
    with contextlib.suppress(OSError, Unusable), path.open("rb") as file:
        return is_bytecode(read_head(file.read, None, ()).factors)
    return False
