"""What the command's compilers are doing, and have done."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterator

import msgspec
from blake3 import blake3

from warmstart.console import plural


class Compile(msgspec.Struct, frozen=True):
    compiler: str
    what: str  # begins with a noun: "graph", "kernel", "model"
    after_ready: bool

    @property
    def digest(self) -> str:
        """The same for the same work on any host."""
        return blake3(ascii((self.compiler, self.what)).encode()).hexdigest(8)

    def __str__(self) -> str:
        return f"{self.compiler} {self.what}"


def summarise(compiles: list[Compile]) -> str:
    """Such as `1 inductor graph, 7 inductor-c++ kernels`."""
    counts = Counter(f"{c.compiler} {c.what.partition(' ')[0]}" for c in compiles)
    return ", ".join(plural(count, kind) for kind, count in counts.items())


class Activity:
    def __init__(self) -> None:
        self.ready = threading.Event()
        self.compiles: list[Compile] = []
        self.models: list[tuple[str, str]] = []  # asked of the hub: name and revision
        self.compile_seconds = 0.0  # during which at least one was open
        self._lock = threading.Lock()
        self._busy = 0
        self._compiling = 0
        self._compiling_since = 0.0
        self._quiet_since: float | None = None

    @property
    def is_compiling(self) -> bool:
        return self._compiling > 0

    @property
    def is_busy(self) -> bool:
        return self._busy > 0

    @property
    def quiet_for(self) -> float:
        """Seconds since a compiler was last at work. Zero if none has been, or one is now."""
        since = self._quiet_since
        return 0.0 if self._busy or since is None else time.monotonic() - since

    def record(self, compile: Compile) -> None:
        """One that was noticed only after the fact."""
        with self.busy(), self.compiling(compile):
            pass

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        with self._lock:
            self._busy += 1
        try:
            yield
        finally:
            with self._lock:
                self._quiet_since = time.monotonic()
                self._busy -= 1

    @contextlib.contextmanager
    def compiling(self, compile: Compile) -> Iterator[None]:
        with self._lock:
            self.compiles.append(compile)
            if not self._compiling:
                self._compiling_since = time.monotonic()
            self._compiling += 1
        try:
            yield
        finally:
            with self._lock:
                self._compiling -= 1
                if not self._compiling:
                    self.compile_seconds += time.monotonic() - self._compiling_since
