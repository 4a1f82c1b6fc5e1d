"""`--debug-log`: what a run saw and decided, for a bug report. It holds no secret."""

import contextlib
import os
import time
from pathlib import Path

from warmstart.errors import WarmstartError, cause

_path: Path | None = None


def begin(path: Path | None) -> None:
    global _path
    _path = path


def log(*parts: object) -> None:
    """Runs may share a file: each line is one write, and names its process."""
    if _path:
        line = f"{time.time():.3f} {os.getpid()} {' '.join(map(str, parts))}\n"
        with contextlib.suppress(OSError), open(_path, "ab", 0, opener=_at_once) as file:
            file.write(line.encode(errors="backslashreplace"))


def _at_once(path: str, flags: int) -> int:
    """A pipe that no one reads loses the line, and holds up nothing."""
    return os.open(path, flags | os.O_NONBLOCK, 0o666)


def describe(error: BaseException) -> str:
    """One line for any error. A bug's own message is left out, since it may quote anything."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    log(type(error).__name__, "at", *(f"{Path(f.filename).name}:{f.lineno}" for f in frames))
    if isinstance(error, WarmstartError):
        return str(error)
    if isinstance(error, OSError) or "start new thread" in str(error):
        return cause(error)
    where = f" in {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"a bug in warmstart ({type(error).__name__}{where}); please report it with --debug-log"
