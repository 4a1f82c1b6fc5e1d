"""Deadlines and retries around any back end."""

import contextlib
import contextvars
import math
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from warmstart.store.interface import (
    Item,
    Missing,
    NotExclusive,
    Shared,
    Store,
    StoreError,
    Throttled,
    Transient,
)

T = TypeVar("T")

# Time without progress, retries included. One such stall is all that a dead store costs a start.
DEADLINE = 10.0
# The last step of a write flushes all that went before; this is the slowest flush allowed for.
SLOWEST_FLUSH = 5e6  # bytes a second
# A back end takes this much ahead of what it has sent, over a link that may be as slow as this.
BUFFERED, SLOWEST_LINK = 40e6, 250e3
# The longest pause before each retry, and twice the shortest. That is enough for a failover's
# hiccup and for a limit of one write a second, and well within the deadline.
RETRY_PAUSES = (0.1, 0.4, 1.6)


class TooSlow(StoreError):
    """The store may be well, but what was asked of it is not worth a longer wait."""


# When the time that is allowed runs out, and its seconds.
_hurry = contextvars.ContextVar("hurry", default=(math.inf, math.inf))


@contextlib.contextmanager
def hurried(seconds: float, since: float | None = None) -> Iterator[None]:
    """A limit on all that this thread asks of any store meanwhile, in place of an outer one."""
    token = _hurry.set(((time.monotonic() if since is None else since) + seconds, seconds))
    try:
        yield
    finally:
        _hurry.reset(token)


class Bounded:
    """Runs each operation in a thread that can be left behind, as a hung hard mount requires."""

    def __init__(self, backend: Store, deadline: float = DEADLINE) -> None:
        self._backend = backend
        self._deadline = deadline
        self.location, self.abilities = backend.location, backend.abilities
        self.requests = self.errors = 0

    def within(self, deadline: float | None) -> "Bounded":
        """The same store with another deadline. None is for a thread that is itself expendable."""
        return Bounded(self._backend, math.inf if deadline is None else deadline)

    def get(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        chunks: Iterator[bytes] | None = None

        def read() -> bytes:
            nonlocal chunks
            source, chunks = chunks or self._counted().get(name, start, stop), None
            chunk = next(source, b"")
            chunks = source  # only after success: a retry opens it again where this one failed
            return chunk

        while chunk := self._call(read):
            start += len(chunk)
            yield chunk

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        expiry = _Expiry(self._deadline)

        def watched() -> Iterator[bytes]:
            sent = 0
            for chunk in chunks:
                if not expiry.remaining:  # no one waits for this any more: let it be undone
                    raise StoreError("abandoned")
                sent += len(chunk)
                expiry.extend(self._deadline + min(sent, BUFFERED) / SLOWEST_LINK)
                yield chunk
            expiry.extend(expiry.remaining + sent / SLOWEST_FLUSH)

        def put() -> None:
            try:
                self._counted().put(name, watched())
            except StoreError as error:
                if not isinstance(chunks, Shared) or self._instead(error, name, 1) is None:
                    raise

        self._call(put, expiry)

    def create(self, name: str, content: bytes) -> bool:
        def create() -> bool:
            try:
                if self._counted().create(name, content):
                    return True
            except StoreError as error:  # a server may check rates and rights before the condition
                if (found := self._instead(error, name, len(content) + 1)) is None:
                    raise
            else:
                found = self._peek(name, len(content) + 1)
            if found is None:  # S3's 409: another create was under way, and may have failed
                raise Transient(f"cannot write to {self.location} (another write is in the way)")
            return found == content  # a request whose reply was lost finds its own object

        return self._call(create)

    def list(self, folder: str) -> list[Item]:
        return self._call(lambda: self._counted().list(folder))

    def delete(self, name: str) -> None:
        self._call(lambda: self._counted().delete(name))

    def is_world_writable(self) -> bool:
        return self._call(self._backend.is_world_writable)

    def identity(self) -> str:
        return self._call(self._backend.identity)

    def may_lag(self) -> bool:
        return self._call(self._backend.may_lag)

    def abort_uploads(self, before: float, *, dry_run: bool) -> Sequence[str]:
        """The back end's own deadlines apply, since there may be many."""
        return self._backend.abort_uploads(before, dry_run=dry_run)

    def _instead(self, error: StoreError, name: str, length: int) -> bytes | None:
        """What is under a name that the store has refused to write."""
        if isinstance(error, Throttled) or not isinstance(error, Transient | NotExclusive):
            with contextlib.suppress(StoreError):  # the refusal is the one to tell
                return self._peek(name, length)
        return None

    def _peek(self, name: str, length: int) -> bytes | None:
        with contextlib.suppress(Missing):
            return b"".join(self._counted().get(name, 0, length))
        return None

    def _counted(self) -> Store:
        self.requests += 1
        return self._backend

    def _call(self, operation: Callable[[], T], expiry: "_Expiry | None" = None) -> T:
        try:
            return self._await(operation, expiry or _Expiry(self._deadline))
        except StoreError as error:
            self.errors += not isinstance(error, Missing | NotExclusive)
            raise

    def _await(self, operation: Callable[[], T], expiry: "_Expiry") -> T:
        until, allowed = _hurry.get()
        if min(self._deadline, allowed) == math.inf:
            return _retrying(operation, expiry)
        results: list[T] = []
        errors: list[Exception] = []

        def work() -> None:
            try:
                results.append(_retrying(operation, expiry))
            except Exception as error:
                errors.append(error)

        try:
            (worker := threading.Thread(target=work, daemon=True)).start()
        except RuntimeError as error:
            raise StoreError(f"cannot reach {self.location} ({error})") from error
        while not (results or errors):
            if not expiry.remaining:
                raise Transient(f"no answer from {self.location} in {self._deadline:g} s")
            if (left := until - time.monotonic()) <= 0:
                raise TooSlow(f"{self.location} has not delivered within {allowed:.1f} s")
            worker.join(min(expiry.remaining, left))
        if errors:
            raise errors[0]
        return results[0]


class _Expiry:
    def __init__(self, seconds: float) -> None:
        self.extend(seconds)

    def extend(self, seconds: float) -> None:
        self._at = time.monotonic() + seconds

    @property
    def remaining(self) -> float:
        return max(0.0, self._at - time.monotonic())


def _retrying(operation: Callable[[], T], expiry: _Expiry) -> T:
    for pause in RETRY_PAUSES:
        try:
            return operation()
        except Transient:
            if expiry.remaining < pause:
                raise
            time.sleep(random.uniform(pause / 2, pause))
    return operation()
