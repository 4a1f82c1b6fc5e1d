import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from warmstart.store import open_store
from warmstart.store.bounded import Bounded
from warmstart.store.directory import Directory
from warmstart.store.interface import StoreError, Transient
from warmstart.store.lease import ONE_IN, RENEW_EVERY, TAKEOVER_AFTER, Claim, Ending, Lease


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path))


class Clock:
    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now


def test_of_many_claims_one_wins(store):
    leases = [Lease(store, "key", str(i)) for i in range(16)]
    with ThreadPoolExecutor(16) as pool:
        claims = list(pool.map(Lease.claim, leases))

    assert claims.count(Claim.WON) == 1
    leases[claims.index(Claim.WON)].release()
    assert leases[0].claim() is Claim.WON
    leases[0].release()


@pytest.mark.parametrize("record", [b'{"holder": "dead"}', b"", b"\xff not json"])
def test_a_silent_holder_is_replaced_by_the_waiters_own_clock(store, record):
    store.put("v1/leases/key/7", [record])
    clock = Clock(-3600)
    waiter = Lease(store, "key", "waiter", clock=clock)

    assert waiter.claim() is Claim.BUSY
    clock.now += TAKEOVER_AFTER - 0.1
    assert waiter.claim() is Claim.BUSY
    clock.now += 0.2
    assert waiter.claim() is Claim.WON
    waiter.release()
    assert [item.name for item in store.list("v1/leases/key") if "." not in item.name] == ["8"]


def test_a_holder_that_renews_keeps_it(store):
    clock = Clock(0)
    waiter = Lease(store, "key", "waiter", clock=clock)
    for renewals in range(3):
        store.put("v1/leases/key/1", [b'{"holder": "alive", "renewals": %d}' % renewals])
        clock.now += 2 * TAKEOVER_AFTER
        assert (waiter.claim(), waiter.holder) == (Claim.BUSY, "alive")


@pytest.mark.parametrize(
    ("ending", "claim"), [(Ending.FAILED, Claim.FAILED), (Ending.IDLE, Claim.IDLE)]
)
def test_a_failure_frees_those_who_waited_and_not_those_who_come_later(store, ending, claim):
    builder, waiter, later = (Lease(store, "key", name) for name in "abc")
    assert (builder.claim(), waiter.claim()) == (Claim.WON, Claim.BUSY)

    builder.release(ending)

    assert (waiter.claim(), later.claim()) == (claim, Claim.WON)
    later.release()


def test_a_look_is_one_request_until_the_holder_has_news(tmp_path):
    holder, store = Lease(open_store(str(tmp_path)), "k", "a"), open_store(str(tmp_path))
    waiter = Lease(store, "k", "b")
    assert (holder.claim(), waiter.claim()) == (Claim.WON, Claim.BUSY)
    before = store.requests

    assert waiter.has_no_news()
    assert store.requests == before + 1

    holder.note_published()
    holder.renew()
    assert not waiter.has_no_news()
    holder.release()


def test_a_crowd_backs_off_further_than_a_few(tmp_path, monkeypatch):
    tokens = itertools.count()
    monkeypatch.setattr("os.urandom", lambda size: next(tokens).to_bytes(size, "big"))
    store = open_store(str(tmp_path))
    store.put("v1/leases/k/1", [b"{}"])

    def waiter():
        lease = Lease(store, "k", "")
        assert lease.claim() is Claim.BUSY
        return lease

    few = waiter()
    assert few.pause(0) <= 1
    assert 2 <= few.pause(10_000) <= 4

    for _ in range(2 * ONE_IN):
        waiter()
    assert len(store.list("v1/leases/k")) - 1 in (2, 3)

    for number in range(10_000 // ONE_IN):
        (tmp_path / f"v1/leases/k/1.{number}").touch()
    assert 30 <= waiter().pause(0) <= 60


class Mountpoint(Directory):
    """As it is without `--allow-delete`: a file can be made, and nothing else."""

    def put(self, name, chunks):
        if not self.create(name, b"".join(chunks)):
            self.delete(name)

    def delete(self, name):
        raise StoreError("operation not permitted")


class Cached(Directory):
    """One host's mount of a bucket, as by gcsfuse: it lists afresh, and reads a name only once."""

    def __init__(self, root):
        super().__init__(root)
        self._cache = {}

    def get(self, name, start=0, stop=None):
        if name not in self._cache:
            self._cache[name] = b"".join(super().get(name))
        yield self._cache[name][start:stop]

    def may_lag(self):
        return True


@pytest.mark.parametrize("backend", [Mountpoint, Cached])
def test_a_lease_whose_rewrites_fail_or_do_not_show_moves(tmp_path, backend):
    clock, warnings = Clock(0), []
    holder, waiter, borrower = (
        Lease(Bounded(backend(tmp_path)), "key", name, clock=clock) for name in "abc"
    )
    holder.warn = warnings.append
    assert (holder.claim(), waiter.claim()) == (Claim.WON, Claim.BUSY)
    term = holder.term

    for _ in range(30):
        clock.now += RENEW_EVERY
        holder.renew()
        assert waiter.has_no_news() or waiter.claim() is Claim.BUSY
        assert borrower.lasts(term)
    assert len(warnings) == (backend is Mountpoint)
    assert backend is Mountpoint or len([*tmp_path.glob("v1/leases/key/[0-9]*")]) <= 3

    holder.release(Ending.FAILED)
    assert (waiter.claim(), borrower.lasts(term)) == (Claim.FAILED, False)


def test_a_lease_that_moved_expires_and_its_holder_gives_way(tmp_path):
    clock, said = Clock(0), []
    holder, waiter, borrower = (
        Lease(Bounded(Mountpoint(tmp_path)), "key", name, clock=clock) for name in "abc"
    )
    holder.claim()
    holder.renew()
    holder.warn = waiter.tell = said.append
    assert (waiter.claim(), borrower.lasts(holder.term)) == (Claim.BUSY, True)

    clock.now += TAKEOVER_AFTER

    assert (borrower.lasts(holder.term), waiter.claim()) == (False, Claim.WON)
    holder.renew()
    assert not holder.held
    assert said == [
        "a was not seen to renew its lease; this run takes over",
        "another run has taken over the lease, and may compile too",
    ]


def test_renewals_that_fail_for_long_enough_to_lose_it_are_told(store, monkeypatch):
    def fail(*_):
        raise Transient("no answer")

    clock, warnings = Clock(0), []
    holder = Lease(store, "key", "holder", clock=clock)
    holder.warn = warnings.append
    holder.claim()
    monkeypatch.setattr(store, "put", fail)

    holder.renew()
    assert warnings == []
    clock.now += TAKEOVER_AFTER
    holder.renew()
    assert warnings == ["the lease is not renewed, so other runs may compile too: no answer"]
