"""The right to build one key. It only saves duplicate work: correctness never depends on it.

A lease is the highest-numbered object in `v1/leases/<key>/`. Its holder renews it while it
works. Anyone who sees it released, or unchanged for too long by their own clock, creates the
next number. So no one deletes a lease to take over, and no clocks are compared.

A holder renews it by rewriting it. Where that is refused, or other hosts would not see it, the
lease *moves*: the holder creates the next number each time.
"""

import contextlib
import enum
import math
import os
import random
import time
from collections.abc import Callable

import msgspec

from warmstart.store.agenda import Agenda
from warmstart.store.interface import Missing, NotExclusive, Store, StoreError, Transient

LEASES = "v1/leases"
RENEW_EVERY = 2.0
# Five missed renewals: one slow round trip must not unseat a live builder.
TAKEOVER_AFTER = 5 * RENEW_EVERY
# On a mounted bucket a create is a look and then an upload. A rival's has landed by then.
_SETTLES_IN = 1.0
# Far more than any record; a foreign file under a lease's name is not read to its end.
_LONGEST_RECORD = 4096
# One waiter in this many leaves a mark, from which all can tell the size of their crowd.
ONE_IN = 64
# Pauses double from a second to the longest, so that a few waiters see a snapshot within seconds.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 4.0
# A crowd slows down to this. A look that finds a snapshot takes some 20 requests; S3 allows 5,500.
_LOOKS_A_SECOND, _CROWDED_PAUSE = 150, 60.0


class Claim(enum.Enum):
    WON = enum.auto()
    BUSY = enum.auto()  # someone else is building
    FREE = enum.auto()  # there is no one to wait for, and this step took no lease
    FAILED = enum.auto()  # the builder that this run waited for had nothing to hand over
    IDLE = enum.auto()  # that builder found nothing to build

    @property
    def may_build(self) -> bool:
        return self not in (Claim.BUSY, Claim.IDLE)


class Ending(enum.Enum):
    """What a holder tells its waiters as it lets go. The values are in the store."""

    RELEASED = "released"
    FAILED = "failed"  # it has handed nothing over, so they all go at once
    IDLE = "idle"  # it never missed, so only a waiter that does miss contends again


# Without these, waiters would take the lease one after another.
_FOR_WAITERS = {Ending.FAILED.value: Claim.FAILED, Ending.IDLE.value: Claim.IDLE}


class _Record(msgspec.Struct):
    holder: str = "another run"
    token: str = ""  # tells apart two holders with one host name and process id
    renewals: int = 0
    published: int = 0  # snapshots, which a builder may hand over before it is done
    state: str = "held"  # then an `Ending`
    moves: bool = False
    agenda: Agenda = Agenda()


class Lease:
    def __init__(
        self,
        store: Store,
        key: str,
        holder: str,
        *,
        read_only: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._store = store
        self._folder = f"{LEASES}/{key}"
        self._mine = _Record(holder, os.urandom(8).hex())
        self._read_only = read_only
        self._clock = clock
        self._seen: tuple[int, _Record] | None = None
        self._seen_at = 0.0
        self._is_stale = False
        self._marked = 0
        self._crowd = 0  # about how many wait for it, as of the last `claim`
        self._number = 0  # while it is held
        self._renewed_at = 0.0
        self.warn: Callable[[str], object] = lambda _: None
        self.tell: Callable[[str], object] = lambda _: None

    @property
    def holder(self) -> str:
        """Who was last seen to hold it."""
        return (self._seen[1] if self._seen else _Record()).holder

    @property
    def agenda(self) -> Agenda:
        """That holder's."""
        return self._seen[1].agenda if self._seen else Agenda()

    @property
    def held(self) -> bool:
        return bool(self._number)

    @property
    def term(self) -> str:
        """Names this one time of holding it, with the number 0 if it moves. Empty if not held."""
        return f"{0 if self._mine.moves else self._number}.{self._mine.token}" if self.held else ""

    def lasts(self, term: str) -> bool:
        """Whether another's term goes on, as a rule in one request. No one call finds it dead."""
        number, _, token = term.partition(".")
        with contextlib.suppress(Missing, ValueError):
            if int(number) and not self._has_seen_move(token):
                if not _is_held_by(record := self._read(int(number)), token):
                    return False
                if not self._expired(int(number), record):
                    return True
            latest = max(self._numbers(), default=0)  # it may have moved
            record = self._read(latest)
            return _is_held_by(record, token) and not self._expired(latest, record)
        return False

    @property
    def has_published(self) -> bool:
        """Whether its holder had, at the last look."""
        return self._seen is not None and self._seen[1].published > 0

    def pause(self, looks: int) -> float:
        """Seconds until a waiter's next look. It is on time for a lease that seems to expire."""
        for_crowd = min(_CROWDED_PAUSE, self._crowd / _LOOKS_A_SECOND)
        longest = max(min(_LONGEST_PAUSE, 2.0 ** min(looks, 8)), for_crowd)
        left = self._seen_at + TAKEOVER_AFTER - self._clock() if self._is_stale else math.inf
        return max(_SHORTEST_PAUSE, min(random.uniform(longest / 2, longest), left))

    def has_no_news(self) -> bool:
        """In one request: whether the holder that was last seen is still at the same work."""
        if self._seen and not self._seen[1].moves:
            number, before = self._seen
            with contextlib.suppress(Missing):
                record = self._read(number)
                is_same = (record.state, record.published) == ("held", before.published)
                return is_same and not self._expired(number, record)
        return False

    def renew(self) -> None:
        """Call it every `RENEW_EVERY`, and never beside `release`."""
        if self.held:
            self._mine.renewals += 1
            try:
                self._move() if self._mine.moves else self._rewrite()
                self._renewed_at = self._clock()
            except StoreError as error:
                if self._clock() - self._renewed_at >= TAKEOVER_AFTER:
                    self.warn(f"the lease is not renewed, so other runs may compile too: {error}")

    def note_agenda(self, agenda: Agenda) -> None:
        """Waiters learn of it with the next renewal."""
        self._mine.agenda = agenda

    def note_published(self) -> None:
        """Waiters learn of it with the next renewal."""
        self._mine.published += 1

    def current_holder(self) -> str | None:
        """At one look, which cannot tell a dead holder from a live one."""
        with contextlib.suppress(Missing):
            if number := max(self._numbers(), default=0):
                record = self._read(number)
                return record.holder if record.state == "held" else None
        return None

    def claim(self) -> Claim:
        """Try once, without waiting. Only repeated calls can find a holder dead."""
        try:
            return Claim.WON if self.held else self._claim()
        except Missing:  # tidied away by its successor
            return Claim.BUSY

    def release(self, ending: Ending = Ending.RELEASED) -> None:
        self._mine.state = ending.value
        self.renew()
        self._number = 0

    def _rewrite(self) -> None:
        try:
            self._store.put(self._path(self._number), [msgspec.json.encode(self._mine)])
        except Transient:
            raise
        except StoreError as error:
            self._move()
            self.warn(f"a lease cannot be rewritten, so each renewal is a new object: {error}")

    def _move(self) -> None:
        moved = msgspec.structs.replace(self._mine, moves=True)
        while not self._store.create(self._path(self._number + 1), msgspec.json.encode(moved)):
            if self._read(self._number + 1).token != moved.token:
                self._number = 0
                self.warn("another run has taken over the lease, and may compile too")
                return
            self._number += 1  # an earlier move, whose reply was lost
        self._mine.moves, self._number = True, self._number + 1
        with contextlib.suppress(StoreError):  # not the last, which a waiter may just have listed
            self._store.delete(self._path(self._number - 2))

    def _has_seen_move(self, token: str) -> bool:
        return self._seen is not None and self._seen[1].moves and self._seen[1].token == token

    def _claim(self) -> Claim:
        names = [item.name for item in self._store.list(self._folder)]
        number = max((int(name) for name in names if name.isdecimal()), default=0)
        self._crowd = ONE_IN * sum(name.startswith(f"{number}.") for name in names)
        if number:
            record = self._read(number)
            watched = self._seen is not None and (
                self._seen[0] == number or (record.moves and self._seen[1].token == record.token)
            )
            if watched and record.state in _FOR_WAITERS:
                self._seen = None
                return _FOR_WAITERS[record.state]
            if record.state == "held" and not self._expired(number, record):
                if not record.moves:
                    self._be_counted(number)
                return Claim.BUSY
        claim = Claim.FREE if self._read_only else self._take(number + 1)
        if number and record.state == "held" and claim.may_build:
            self.tell(f"{record.holder} was not seen to renew its lease; this run takes over")
        return claim

    def _be_counted(self, number: int) -> None:
        if number != self._marked and not (self._read_only or int(self._mine.token, 16) % ONE_IN):
            self._marked = number
            with contextlib.suppress(StoreError):
                self._store.put(f"{self._folder}/{number}.{self._mine.token}", [])

    def _expired(self, number: int, record: _Record) -> bool:
        self._is_stale = self._seen == (number, record)
        if not self._is_stale:
            self._seen, self._seen_at = (number, record), self._clock()
        return self._clock() - self._seen_at >= TAKEOVER_AFTER

    def _take(self, number: int) -> Claim:
        name, mine = self._path(number), self._mine
        mine.state = "held"
        if not self._store.create(name, msgspec.json.encode(mine)):
            self._expired(number, self._read(number))
            return Claim.BUSY
        # Some servers accept the condition of an exclusive create, and then ignore it.
        mine.renewals += 1
        if self._store.create(name, msgspec.json.encode(mine)):
            with contextlib.suppress(StoreError):
                self._store.delete(name)
            raise NotExclusive(self._store.location)
        if self._store.may_lag():
            mine.moves = True
            time.sleep(_SETTLES_IN)
            if (record := self._read(number)).token != mine.token:  # the last writer wins
                self._expired(number, record)
                return Claim.BUSY
        numbers = self._numbers()
        if max(numbers, default=0) > number:  # ours had been used, and tidied away
            return Claim.BUSY
        self._seen, self._number, self._renewed_at = None, number, self._clock()
        with contextlib.suppress(StoreError):
            for older in set(numbers) - {number}:
                self._store.delete(self._path(older))
        return Claim.WON

    def _path(self, number: int) -> str:
        return f"{self._folder}/{number}"

    def _numbers(self) -> list[int]:
        return [int(item.name) for item in self._store.list(self._folder) if item.name.isdecimal()]

    def _read(self, number: int) -> _Record:
        content = b"".join(self._store.get(self._path(number), 0, _LONGEST_RECORD))
        try:
            return msgspec.json.decode(content, type=_Record)
        except ValueError:
            return _Record()  # it never changes, so it expires


def _is_held_by(record: _Record, token: str) -> bool:
    return (record.token, record.state) == (token, "held")


def this_run() -> str:
    """As a lease names its holder."""
    return f"process {os.getpid()} on {os.uname().nodename}"
