"""Separate hosts on one machine: mount namespaces, each with an empty tmpfs for its own files."""

import contextlib
import os
import subprocess
from pathlib import Path

import psutil

_UNPRIVILEGED = os.geteuid() != 0


class Host:
    """`local` is the same path on every host. It holds the work directory and TMPDIR."""

    def __init__(self, local, *, setup="true", network=True):
        self.local = Path(local)
        self.work_dir = self.local / "work"
        self._namespaces = ["--mount", *["--user"] * _UNPRIVILEGED, *["--net"] * (not network)]
        self._started = []
        script = f"""mount -t tmpfs tmpfs "$0" && mkdir "$0/work" "$0/tmp" "$0/cache" && {setup} &&
            {"true" if network else "ip link set lo up"} && echo up && exec cat"""
        self._holder = subprocess.Popen(
            ["unshare", *self._namespaces, *["-r"] * _UNPRIVILEGED, "sh", "-c", script, local],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if self._holder.stdout.readline() != b"up\n":
            raise RuntimeError("cannot make a mount namespace: be root, or allow user namespaces")

    def start(self, argv, env, cwd=".", **options):
        enter = ["nsenter", f"--target={self._holder.pid}", *self._namespaces]
        enter += ["--preserve-credentials", "env", f"--chdir={os.path.abspath(cwd)}"]
        local = {"TMPDIR": str(self.local / "tmp"), "WARMSTART_WORK_DIR": str(self.work_dir)}
        # A run reads the caches that stock would, so these must not be the machine's.
        local |= {"TRITON_HOME": str(self.local / "cache")}
        process = subprocess.Popen([*enter, *map(str, argv)], env=local | env, **options)
        self._started.append(process)
        return process

    def path(self, path):
        """Where one of this host's files can be reached from outside."""
        return Path(f"/proc/{self._holder.pid}/root{path}")

    def close(self):
        """Ends all that was started on it, daemons too."""
        if self._holder.returncode is not None:  # so its id may be another process's by now
            return
        running = [psutil.Process(each.pid) for each in self._started if each.poll() is None]
        descendants = [child for each in running for child in each.children(recursive=True)]
        for each in (*descendants, *running, *self._residents()):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        for process in (*self._started, self._holder):
            process.wait()
        self._holder.stdin.close()

    def _residents(self):
        for each in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.path.samefile(f"/proc/{each.pid}/ns/mnt", f"/proc/{self._holder.pid}/ns/mnt"):
                    yield each
