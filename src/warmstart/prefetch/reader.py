"""Reads files into the page cache. It runs as a script under `python -I -S`.

Its first line of input is JSON: how many threads to use, and the pieces in the order of their use.
A piece is a path, a start and a length. A path that ends in `/` stands for the Python sources in
that directory. It ends when they are read, or when its input does.
"""

import contextlib
import json
import os
import re
import stat
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

Piece = tuple[str, int, int]  # a path, a start and a length

# If this many pieces, from all over the list, are in the cache, the rest are taken to be.
_SAMPLE = 32
_as_bytecode = re.compile(r"(.*)/__pycache__/([^./]+)\.[^/]*pyc").fullmatch


def room(root: Path = Path("/")) -> int:
    """Half of the memory: with more, what was read first might be gone before it is used."""
    free = re.findall(r"MemAvailable: *(\d+)", (root / "proc/meminfo").read_text())
    limits = [int(each) * 1024 for each in free]
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            with contextlib.suppress(OSError, ValueError):  # it is hidden, or says "max"
                limits.append(
                    int(Path(f"{root}/sys/fs/cgroup/{controllers}/{folder}/{file}").read_text())
                )
    return min(limits, default=0) // 2


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[int, int]]:
    """A descriptor and the size. To open a device can have an effect, so only files are."""
    if not stat.S_ISREG((status := os.stat(path)).st_mode):
        raise FileNotFoundError(path)
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor, status.st_size
    finally:
        os.close(descriptor)


def _is_cached(piece: Piece) -> bool:
    """Network file systems cannot be asked, and there a cached file still has to be looked up."""
    if not hasattr(os, "RWF_NOWAIT"):  # as in conda's Pythons, which are built for an old glibc
        return False
    path, start, _ = piece
    try:
        with _opened(path) as (descriptor, _):
            os.preadv(descriptor, [bytearray(1)], start, os.RWF_NOWAIT)
    except (OSError, ValueError) as error:
        return isinstance(error, FileNotFoundError | ValueError)
    return True


def _sources(folder: str) -> list[str]:
    return [folder + name for name in os.listdir(folder) if name.endswith(".py")]


class _Reader:
    def __init__(self, pieces: list[Piece]) -> None:
        self._pieces, self._room = iter(pieces), room()
        self._listed: set[str] = set()
        self._null = os.open(os.devnull, os.O_WRONLY)

    def work(self) -> None:
        for path, start, length in self._pieces:
            with contextlib.suppress(OSError, ValueError):
                self._look_up_source(path)
            with contextlib.suppress(OSError, ValueError):
                for file in _sources(path) if path.endswith("/") else [path]:
                    with contextlib.suppress(OSError):
                        self._read(file, start, length)
            if self._room < 0:
                return

    def _read(self, path: str, start: int, length: int) -> None:
        with _opened(path) as (descriptor, size):
            end = min(size, start + length)
            self._room -= max(0, end - start)
            if self._room < 0:
                return
            # Nothing is copied on the way to /dev/null.
            while start < end and (sent := os.sendfile(self._null, descriptor, start, end - start)):
                start += sent

    def _look_up_source(self, path: str) -> None:
        """As an import does before it reads bytecode."""
        if found := _as_bytecode(path):
            if found[1] not in self._listed:
                self._listed.add(found[1])
                os.listdir(found[1])
            os.stat(f"{found[1]}/{found[2]}.py")


def _end_with_input() -> None:
    os.read(0, 1)
    os._exit(1)


def _main() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/comm").write_text("warmstart-fetch")  # see `process/keeper.py`
    count, pieces = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_input, daemon=True).start()
    if all(map(_is_cached, pieces[:: -max(1, len(pieces) // _SAMPLE)])):
        return
    reader = _Reader(pieces)
    threads = [threading.Thread(target=reader.work) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    _main()
    os._exit(0)
