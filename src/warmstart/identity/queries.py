"""Short programs that tell a factor. Each starts at once, so they run beside each other."""

import subprocess
from collections.abc import Mapping, Sequence

# They take milliseconds, or seconds from a cold network file system.
_PATIENCE = 30


class Query:
    def __init__(self, argv: Sequence[str], environ: Mapping[str, str]) -> None:
        self._process: subprocess.Popen[bytes] | None
        try:
            self._process = subprocess.Popen(
                argv,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        except OSError:
            self._process = None

    def lines(self) -> list[str]:
        """Its output. There is none if it cannot start, or hangs."""
        if self._process is None:
            return []
        try:
            return (
                self._process.communicate(timeout=_PATIENCE)[0]
                .decode(errors="replace")
                .splitlines()
            )
        except subprocess.TimeoutExpired:
            self._process.kill()
            return []
