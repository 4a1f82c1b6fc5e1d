"""A line of JSON for each start, on its host and in the store, from which `stats` counts.

Both are `<day>/<name>`. A start is noted again whenever there is news, and its last line counts.
"""

import contextlib
import datetime
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from warmstart.entries.local import is_private
from warmstart.snapshot.catalogue import in_parallel, list_all
from warmstart.store.interface import Item, Missing, Store

STATS = "v1/stats"
KEPT_DAYS = 90  # a quarter, for a review of what the cache has been worth
_is_day = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}").fullmatch
_is_ours = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}/[0-9a-f]{16}").fullmatch
# A merged day stays small enough to be read within the store's deadline, and held in memory.
_MOST_MERGED = 10_000


class Start(msgspec.Struct, kw_only=True, omit_defaults=True):
    id: str
    day: str  # in UTC, by its host's clock
    revision: int = 0
    command: str
    result: str  # "hit", "borrow", "miss", "refused", or "build" for `compile`
    cause: str = ""  # of a miss
    compiles: dict[str, int] = {}  # by compiler
    compile_seconds: float = 0.0
    saved_seconds: float = 0.0
    waited_seconds: float = 0.0


def day_of(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc).date().isoformat()


def host_folder(work_dir: Path) -> Path:
    return work_dir / f"warmstart-stats-{os.geteuid()}"


def note_on_host(work_dir: Path, start: Start) -> None:
    """On a local disk, appends do not mix. So a day is one file, however many runs it has."""
    if not is_private(str(folder := host_folder(work_dir))):
        return
    with contextlib.suppress(FileExistsError):
        (folder / start.day).mkdir()
        oldest = day_of(time.time() - KEPT_DAYS * 86_400)
        for each in folder.iterdir():
            if _is_day(each.name) and each.name < oldest:
                shutil.rmtree(each, ignore_errors=True)
    with (folder / start.day / ("0" * 16)).open("ab", buffering=0) as file:
        file.write(_lines([start]))


def note_in_store(store: Store, start: Start) -> None:
    """Under a new name each time, so that it needs no right to overwrite."""
    store.put(f"{STATS}/{start.day}/{os.urandom(8).hex()}", [_lines([start])])


def read(store: Store, folder: str, since: str) -> list[Start]:
    """From that day on."""
    items = [item for item in list_all(store, folder) if _is_ours(item.name) and item.name > since]
    return _read(store, folder, items)


def tidy(store: Store, items: list[Item], now: float, *, dry_run: bool) -> Iterator[Item]:
    """Remove old days, and yield what they held. Merge the starts of each day that is over."""
    oldest, today = day_of(now - KEPT_DAYS * 86_400), day_of(now)
    days: dict[str, list[Item]] = {}
    for item in items:
        if _is_ours(item.name) and item.name < today:
            days.setdefault(item.name.partition("/")[0], []).append(item)
    for day, found in sorted(days.items()):
        if day < oldest:
            yield Item(day, sum(item.size for item in found))
        else:
            found = sorted(found, key=lambda item: item.size)[:_MOST_MERGED]
        if dry_run or (day >= oldest and len(found) == 1):
            continue
        if day >= oldest:
            store.put(f"{STATS}/{day}/{os.urandom(8).hex()}", [_lines(_read(store, STATS, found))])
        in_parallel(lambda item: store.delete(f"{STATS}/{item.name}"), found)


def _read(store: Store, folder: str, items: list[Item]) -> list[Start]:
    def starts(item: Item) -> list[Start]:
        found = []
        with contextlib.suppress(Missing):
            for line in b"".join(store.get(f"{folder}/{item.name}")).splitlines():
                with contextlib.suppress(ValueError):  # cut short by a full disk, or a crash
                    found.append(msgspec.json.decode(line, type=Start))
        return found

    every = [start for each in in_parallel(starts, items) for start in each]
    return [*{each.id: each for each in sorted(every, key=lambda each: each.revision)}.values()]


def _lines(starts: Iterable[Start]) -> bytes:
    """Each begins a line, since the one before may have been cut short."""
    return b"".join(b"\n" + msgspec.json.encode(start) for start in starts)
