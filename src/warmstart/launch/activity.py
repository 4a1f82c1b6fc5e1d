"""What the command's compilers are doing, and have done."""

import contextlib
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator

import msgspec
from blake3 import blake3

from warmstart.console import plural

# A compiler saves what it has built soon after its hook has seen it end.
_SAVING = 2.0
_SLACK = 0.05  # for the coarse clock by which files are stamped
_MOST_SPELLS = 1000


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
        self._spells: deque[list[float]] = deque(
            maxlen=_MOST_SPELLS
        )  # from, until; as files tell time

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
        with self.compiling(compile):
            self._quiet_since = time.monotonic()

    def was_busy(self, when: float) -> bool:
        """Whether a compiler was at work at that time of day, or had just been."""
        with self._lock:
            return any(began <= when <= ended for began, ended in self._spells)

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        with self._lock:
            self._busy += 1
            if not self._spells or self._spells[-1][1] < time.time():
                self._spells.append([time.time(), math.inf])
            self._spells[-1][1] = math.inf
        try:
            yield
        finally:
            with self._lock:
                self._quiet_since = time.monotonic()
                self._busy -= 1
                if not self._busy:
                    self._spells[-1][1] = time.time() + (_SAVING if self.compiles else _SLACK)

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
