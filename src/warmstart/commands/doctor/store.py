"""Tries a store. What `compile` cannot do without is a problem; what only saves work, a warning."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from warmstart.commands.doctor.diagnosis import Diagnosis
from warmstart.console import size
from warmstart.snapshot.stored import SNAPSHOTS
from warmstart.store.bounded import Bounded
from warmstart.store.interface import (
    CHUNK,
    DRAFT,
    SCRATCH,
    NotExclusive,
    StoreError,
    require_lasting,
)
from warmstart.store.lease import LEASES

_SAMPLE = 8  # chunks: enough to get past the round trip and to be sent in parts
_SLOW = 20e6  # bytes a second; below it, a gigabyte takes about as long as a compile
_RIVALS = 8
_BUILD_FIRST = "build first with `compile`"


class Trial:
    """It writes where runs do, since rights may go by prefix, under names that `gc` knows."""

    def __init__(self, store: Bounded, other: Bounded) -> None:
        """`other` is the same store, opened again. It stands for another run."""
        self._store, self._other, key = store, other, os.urandom(16).hex()
        self._sample = f"{SCRATCH}/{os.urandom(8).hex()}"
        self._draft = f"{SNAPSHOTS}/{key}/{DRAFT}{os.urandom(8).hex()}"
        self._lease, self._raced = (f"{LEASES}/{key}/{number}" for number in (1, 2))
        self._written: list[str] = []
        self._speeds = 0.0, 0.0

    def findings(self, *, read_only: bool) -> Iterator[Diagnosis]:
        advice = "check --store and your credentials"
        yield (found := _check("reach", self._reach, "problem", advice))
        if found.status != "ok":
            return
        with contextlib.suppress(StoreError):
            if self._store.is_world_writable():
                advice = "narrow it, or use --trust"
                yield Diagnosis("warning", "store: mode", "anyone can write", advice)
        if not read_only:
            yield from self._as_a_writer()
            advice = "allow it, or the store only grows: `gc` needs it too"
            if self._written:
                yield _check("delete", self._delete, "warning", advice)

    def _as_a_writer(self) -> Iterator[Diagnosis]:
        advice = "`compile` fails here; on a host that only reads, give --read-only"
        yield (found := _check("write", self._write, "problem", advice))
        if found.status != "ok":
            return
        up, down = self._speeds
        speed = f"{size(up)}/s up, {size(down)}/s down"
        slow = ("warning", "store: speed", speed, "use a store that is nearer to this host")
        yield Diagnosis(*slow) if down < _SLOW else Diagnosis("ok", "store: speed", speed)
        advice = "`compile` fails here; turn off any cache of listings"
        yield _check("list", self._list, "problem", advice)
        advice = f"`compile` may fail here; allow listing and writing {LEASES}/"
        yield (found := _check("exclusive create", self._create, "problem", advice))
        if found.status == "ok":
            advice = "a lease needs it; allow overwriting, and turn off any cache of reads"
            yield _check("rewrite", self._rewrite, "warning", advice)

    def _reach(self) -> str:
        require_lasting(self._store)
        for name in (self._sample, self._draft):
            self._store.list(name.rpartition("/")[0])
        return self._store.location

    def _write(self) -> str:
        sample, began = [os.urandom(CHUNK)] * _SAMPLE, time.monotonic()
        self._put(self._sample, sample)
        written = time.monotonic()
        self._expect(self._sample, b"".join(sample))
        self._speeds = (
            _SAMPLE * CHUNK / (written - began),
            _SAMPLE * CHUNK / (time.monotonic() - written),
        )
        self._put(self._draft, [b"0123456789"])
        self._expect(self._draft, b"234", 2, 5)
        return "written and read back"

    def _list(self) -> str:
        folder, _, name = self._draft.rpartition("/")
        if [item.name for item in self._other.list(folder)] != [name]:
            raise StoreError("a listing lacks what was just written")
        return "a new object shows at once"

    def _create(self) -> str:
        store = self._store
        store.list(self._lease.rpartition("/")[0])
        is_first = store.create(self._lease, _record(0))
        self._written += [self._lease, self._raced]
        if not is_first:
            raise StoreError("a new name was said to exist")
        if store.create(self._lease, _record(1)):
            raise NotExclusive(store.location)
        if store.may_lag():
            raise _Doubt(
                "it seems to be a mounted bucket, whose hosts may see each other's writes late",
                f"name the bucket itself, as s3://, gs:// or az://; or {_BUILD_FIRST}",
            )

        def enter(number: int) -> bool:
            return (store, self._other)[number % 2].create(self._raced, _record(number))

        with ThreadPoolExecutor(_RIVALS) as pool:
            if (winners := sum(pool.map(enter, range(_RIVALS)))) != 1:
                raise _Doubt(f"{winners} of {_RIVALS} creates at once succeeded", _BUILD_FIRST)
        return "one run of a herd will compile"

    def _rewrite(self) -> str:
        self._expect(self._lease, _record(0))  # so that any cache has the old one
        self._store.put(self._lease, [_record(2)])
        self._expect(self._lease, _record(2))
        return "a lease can be renewed, and others see it"

    def _delete(self) -> str:
        failures = []
        for name in self._written:
            try:
                self._store.delete(name)
            except StoreError as error:
                failures.append(error)
        if failures:
            raise failures[0]
        folder, _, name = self._sample.rpartition("/")
        if name in (item.name for item in self._other.list(folder)):
            raise StoreError("what was deleted is still listed")
        return "what was written is gone"

    def _put(self, name: str, chunks: list[bytes]) -> None:
        self._store.put(name, chunks)
        self._written.append(name)

    def _expect(self, name: str, content: bytes, start: int = 0, stop: int | None = None) -> None:
        if b"".join(self._other.get(name, start, stop)) != content:
            raise StoreError("what was read back is not what was written")


class _Doubt(Exception):
    """Whether only one run of a herd would compile. It has a detail, and advice."""


def _check(name: str, attempt: Callable[[], str], status: str, advice: str) -> Diagnosis:
    check = f"store: {name}"
    try:
        return Diagnosis("ok", check, attempt())
    except NotExclusive as error:
        return Diagnosis("warning", check, str(error), _BUILD_FIRST)
    except _Doubt as doubt:
        return Diagnosis("warning", check, *doubt.args)
    except StoreError as error:
        return Diagnosis(status, check, str(error), advice)


def _record(number: int) -> bytes:
    """A lease that no one takes for a build."""
    return b'{"state": "released", "renewals": %d}' % number
