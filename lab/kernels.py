"""A real Jupyter kernel on a host of the lab, driven as a notebook's server drives it."""

import os
import signal
import sys
import tempfile
from typing import NamedTuple

from jupyter_client import BlockingKernelClient, write_connection_file


class Cell(NamedTuple):
    shown: str  # all that the notebook shows under it
    error: str  # the name of its exception


class Kernel:
    def __init__(self, cluster, *options, python=sys.executable, on=None, env=None):
        folder = tempfile.mkdtemp(dir=cluster.shared)
        file, secret = f"{folder}/kernel.json", os.urandom(16).hex().encode()
        write_connection_file(file, ip=f"{folder}/socket", transport="ipc", key=secret)
        argv = [python, "-m", "ipykernel_launcher", "-f", file, *options]
        env = {"IPYTHONDIR": folder, **(env or {})}
        self.job = cluster.start(argv, on=on, env=env, start_new_session=True)
        self.shown = ""
        self._client = BlockingKernelClient(connection_file=file)
        self._client.load_connection_file()
        self._client.start_channels(hb=False)
        self._client.wait_for_ready(120)

    def run(self, code, *, interrupt_at=None, timeout=600):
        """With `interrupt_at`, it presses the stop button once that text is shown."""
        start = len(self.shown)

        def show(message):
            nonlocal interrupt_at
            content = message["content"]
            self.shown += content.get("text", "") + content.get("evalue", "")
            self.shown += content.get("data", {}).get("text/plain", "")
            if interrupt_at and interrupt_at in self.shown[start:]:
                interrupt_at = None
                os.killpg(self.job.process.pid, signal.SIGINT)

        reply = self._client.execute_interactive(
            code, output_hook=show, stop_on_error=False, timeout=timeout
        )
        return Cell(self.shown[start:], reply["content"].get("ename", ""))

    def shut_down(self, *, restart=False):
        self._client.shutdown(restart=restart)
        self.job.finish()

    def kill(self):
        os.killpg(self.job.process.pid, signal.SIGKILL)
        self.job.process.wait()

    def close(self):
        self._client.stop_channels()
