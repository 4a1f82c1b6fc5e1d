"""FlashInfer's builds.

ninja goes by modification times, which mean nothing on another host, and by a hash of commands
that name the workspace. So each module has a record of its commands, and of the content of the
files that it read and made.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from ... import caches, supervisor
from ...hooks import Call, Kind, hook
from ...records import Cache
from ...sources.files import file_digest

CACHE = Cache("FLASHINFER_WORKSPACE_BASE", "cache/flashinfer")


@hook(Kind.GATE, "flashinfer.jit.core", "JitSpec.build_and_load(self)")
def _look_up(call: Call, self: Any) -> Any:
    """Here, since next it takes the module's lock, and with that no one may wait."""
    _await(self)
    with supervisor.gate():
        return call()


@hook(Kind.GATE, "flashinfer.jit.core", "build_jit_specs(specs, verbose, skip_prebuilt) -> None")
def _look_up_all(call: Call, specs: Any) -> Any:
    for module in specs if isinstance(specs, (list, tuple)) else ():
        _await(module)
    with supervisor.gate():
        return call()


def _await(module: Any) -> None:
    at = getattr(module, "object_path", None) or module.get_library_path().parent
    supervisor.look_up(lambda: module.is_compiled, at=at)


@hook(
    Kind.COMPILE,
    "flashinfer.jit.cpp_ext",
    "run_ninja(workdir, ninja_file, verbose, max_jobs) -> None",
    replaces=True,
)
def _build(call: Call, workdir: Path, ninja_file: Path) -> Any:
    """FlashInfer calls this on a hit too, and leaves it to ninja to do nothing."""
    caches.check_place("flashinfer", str(workdir), CACHE)
    included = re.findall(r"^subninja (.+)", ninja_file.read_text(), re.MULTILINE)
    modules = [_Module(workdir, Path(file)) for file in included or [ninja_file]]
    missing = [m for m in modules if not supervisor.look_up(m.is_built, at=m.folder)]
    if not missing:
        return None
    names = " ".join(each.folder.name for each in missing)
    with supervisor.compiling("flashinfer", f"module {names}"):
        for each in modules:
            each.prepare(must_clean=each in missing)
        result = call()
        for each in modules:
            each.record(ninja_file)
        return result


class _Module:
    def __init__(self, workdir: Path, file: Path) -> None:
        self._workdir, self._file, self.folder = workdir, file, file.absolute().parent
        self._inputs = self.folder / "warmstart-inputs.json"
        self._commands = self.folder / "warmstart-commands.txt"

    def is_built(self) -> bool:
        if self._commands.exists():
            is_same = self._commands.read_bytes() == os.fsencode(self._ninja("-t", "commands"))
            return is_same and self._is_fresh()
        is_done = "no work to do" in self._ninja("-n")
        return is_done and (not caches.uses_digests() or self._is_fresh())

    def prepare(self, *, must_clean: bool) -> None:
        if must_clean and not self._is_fresh():
            self._ninja("-t", "clean")
        self._inputs.unlink(missing_ok=True)
        self._commands.write_bytes(os.fsencode(self._ninja("-t", "commands")))

    def record(self, built_by: Path) -> None:
        """Not if an input was saved during the build, which may have read the old one."""
        made = [
            line.rpartition(":")[0] for line in self._ninja("-t", "targets", "all").splitlines()
        ]
        listing = self._ninja("-t", "deps", *made, file=built_by).splitlines()
        read = {line.strip() for line in listing if line.startswith(" ")}
        files = read | {path for path in made if (self._workdir / path).is_file()}
        digests = {path: file_digest(self._workdir / path) for path in sorted(files)}
        began = self._commands.stat().st_ctime_ns
        sources = [self._workdir / path for path in read - {*made}]
        if not any(each.is_file() and each.stat().st_ctime_ns > began for each in sources):
            self._inputs.write_text(json.dumps(digests))

    def _is_fresh(self) -> bool:
        with contextlib.suppress(OSError, ValueError):
            known = json.loads(self._inputs.read_text())
            return all(file_digest(self._workdir / path) == each for path, each in known.items())
        return False

    def _ninja(self, *words: str, file: Path | None = None) -> str:
        command = ["ninja", "-C", self._workdir, "-f", (file or self._file).absolute(), *words]
        return os.fsdecode(subprocess.run(command, capture_output=True).stdout)  # type: ignore[arg-type]
