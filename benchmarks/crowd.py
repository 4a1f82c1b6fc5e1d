"""How waiters should pace their looks at a lease. The real lease, on a simulated clock."""

import random
import statistics
from collections import Counter
from unittest import mock

from simulator.clock import Clock
from simulator.store import MemoryStore
from warmstart.store import lease
from warmstart.supervisor.election import LIST_EVERY

ARRIVE_OVER, BUILD_TAKES = 30, 120
# Of a snapshot of 100 MB: a listing, the download in ranges, and the note of its use.
RESTORE_REQUESTS = 16
PACINGS = {
    "by the size of the crowd": {"ONE_IN": lease.ONE_IN},
    "plain, up to 4 s": {"ONE_IN": 2**64},
    "plain, up to 60 s": {"ONE_IN": 2**64, "_LONGEST_PAUSE": 60.0},
}


def crowd(size):
    """The requests in the busiest second, and how long after the publish the median waiter knew."""
    random.seed(0)
    clock, by_second, delays = Clock(), Counter(), []
    store = MemoryStore(clock, random)

    def build():
        (held := lease.Lease(store, "key", "builder", clock=clock)).claim()
        while clock.now < BUILD_TAKES:
            clock.sleep(lease.RENEW_EVERY)
            held.renew()
        held.release()

    def wait():
        clock.sleep(1 + random.random() * ARRIVE_OVER)
        own, looks, list_at = lease.Lease(store, "key", "waiter", clock=clock), 0, 0.0
        while clock.now < BUILD_TAKES + lease.RENEW_EVERY:
            if clock.now >= list_at:
                store.list("v1/snapshots/key")
                list_at = clock.now + LIST_EVERY
                own.claim() if clock.now < BUILD_TAKES - 1 else None
            else:
                own.has_no_news()
            clock.sleep(own.pause(looks))
            looks += 1
        delays.append(clock.now - BUILD_TAKES)
        store.requests += RESTORE_REQUESTS

    def begin():
        for task in (build, *[wait] * size):
            clock.spawn(None, task)

    def count():
        by_second[int(clock.now)] += store.requests
        store.requests = 0

    clock.run(begin, count, 3600)
    return max(by_second.values()), statistics.median(delays)


print("| Pacing | Busiest second of 10,000 | Their median delay, s | That of 10, s |")
print("| --- " * 4 + "|")
for name, constants in PACINGS.items():
    with mock.patch.multiple(lease, **constants):
        (peak, delay), (_, few) = crowd(10_000), crowd(10)
    print(f"| {name} | {peak:,} | {delay:.0f} | {few:.0f} |", flush=True)
