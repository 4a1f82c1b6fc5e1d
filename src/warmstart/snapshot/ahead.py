"""Keeps the network, the decompressor and the disk busy at the same time."""

import contextlib
import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator

from warmstart.store.interface import CHUNK, Store

# S3 serves about 90 MB/s on a connection, and advises ranges of 8 to 16 MB. Six hold 48 MB.
PART, _PARTS_AHEAD = 8 * CHUNK, 6
# If one part takes longer, the link is the limit, and more connections would only share it.
_SLOW_PART = 2.0


class Ahead:
    """Draws up to `depth` chunks in a thread of its own. An error comes in its place in order."""

    def __init__(self, chunks: Iterator[bytes], depth: int) -> None:
        self._queue: queue.Queue[bytes | Exception | None] = queue.Queue(depth)
        self._closed = False
        threading.Thread(target=self._draw, args=(chunks,), daemon=True).start()

    def __iter__(self) -> Iterator[bytes]:
        while (item := self._queue.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(queue.Empty):
            self._queue.get_nowait()  # so that the thread finishes its put, and sees this

    def _draw(self, chunks: Iterator[bytes]) -> None:
        try:
            for chunk in chunks:
                self._queue.put(chunk)
                if self._closed:
                    return
        except Exception as error:
            self._queue.put(error)
        else:
            self._queue.put(None)


def in_ranges(store: Store, name: str, size: int) -> Iterator[bytes]:
    """A whole object. A small one, or the head of any, takes one request."""
    if size <= 2 * PART:
        yield from store.get(name)
        return
    started = time.monotonic()
    yield from store.get(name, 0, PART)
    starts = [PART] if time.monotonic() - started > _SLOW_PART else range(PART, size, PART)
    # The last range is open, so that nothing rests on the size that a listing gave.
    parts = (
        Ahead(store.get(name, start, stop), PART // CHUNK + 1)
        for start, stop in itertools.pairwise([*starts, None])
        if start is not None
    )
    window = deque(itertools.islice(parts, _PARTS_AHEAD))
    try:
        while window:
            yield from window[0]
            window.popleft()
            window.extend(itertools.islice(parts, 1))
    finally:
        for part in window:
            part.close()
