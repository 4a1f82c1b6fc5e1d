"""Decides, when a compiler is about to look up its artifact, whether this run builds or waits.

The runs on one host take turns by a lock, and the one whose turn it is contends for the lease.
So a host makes one claim on the store, and still builds only once when the store is gone.
"""

import threading
import time

from warmstart.console import say
from warmstart.launch.context import Context, this_run
from warmstart.launch.errands import Errands
from warmstart.launch.locks import Lock
from warmstart.launch.places import Places
from warmstart.launch.restorer import Restorer
from warmstart.store.interface import NotExclusive, StoreError
from warmstart.store.lease import Claim

# How often a waiter also looks for a snapshot from a run that does not hold the lease.
LIST_EVERY = 30.0
# A look at this host's workspace costs nothing.
LOCAL_PAUSE = 0.1
REMIND_EVERY = 60.0
# After this many builds that did not hold what a compiler wants, others are building other things.
MOST_WAITS = 3


class Gate:
    def __init__(
        self, context: Context, restorer: Restorer, errands: Errands, places: Places
    ) -> None:
        self._workspace = context.workspace
        self._ledger = context.ledger
        self._restorer = restorer
        self._errands = errands
        self._places = places
        self._lease = context.lease
        self._activity = context.activity
        self._report = context.report
        self._wait = context.plan.settings.wait
        self.turn = Lock(context.workspace.path / "turn.lock")
        # All of a run's processes pass together: ranks deadlock if only some of them are warm.
        self.deciding = threading.Lock()
        self.building = False  # others may be waiting for this run
        self.reached = False
        # A strict run never builds, a forced one takes nothing, and a member's peers wait for it.
        plan = context.plan
        self._on_its_own = plan.settings.strict or plan.settings.force or plan.member.has_peers
        self._list_at = 0.0

    def enter(self) -> str:
        """Returns when the compiler may look, with the version of the cache that it will see."""
        self._restorer.done.wait()
        if not self._ledger.version:
            self._elect("")
        if not self.reached:
            self._report.note("passed the gate")
        self.reached = self._ledger.in_use = True
        return self._ledger.version

    def missed(self, version: str, attempt: int) -> str:
        """Our key hit and the compiler's own did not. That compile, too, is made only once."""
        if attempt < MOST_WAITS:
            self._elect(version)
        return self._ledger.version

    def release(self, *, failed: bool = False) -> None:
        """Let others go on. If it `failed` to hand anything over, this run is not elected again."""
        self._lease.release(failed=failed)
        self.turn.release()
        if self.building and failed:
            self._on_its_own = True
        self.building = False

    def _elect(self, version: str) -> None:
        if not self._may_wait():
            return
        with self.deciding:
            if self.building:
                return
            started, self._list_at = time.monotonic(), 0.0
            remind_at = started
            told, looks = None, 0
            while self._may_wait() and (builder := self._contend(version)):
                self._places.leave()
                waited = time.monotonic() - started
                if self._report.waited_seconds + waited >= self._wait:
                    say(f"not waiting {'any longer ' if told else ''}for {builder}; compiling here")
                    self._on_its_own = True
                    break
                if builder != told or time.monotonic() >= remind_at:
                    so_far = f"{waited:.0f} s so far" if told else f"at most {self._wait:g} s"
                    self._report.tell(
                        "waiting", f"waiting for {builder}, which is compiling ({so_far})"
                    )
                    told, remind_at = builder, time.monotonic() + REMIND_EVERY
                pause = LOCAL_PAUSE
                if self.turn.held:
                    pause, looks = self._lease.pause(looks), looks + 1
                time.sleep(min(pause, self._wait - self._report.waited_seconds - waited))
            if not self.building:
                self.turn.release()
            if told:
                waited = time.monotonic() - started
                self._report.waited_seconds = round(self._report.waited_seconds + waited, 3)
                self._report.tell("waited", f"waited {waited:.1f} s")

    def _may_wait(self) -> bool:
        """Never once it serves, and never while one of its own processes compiles."""
        activity = self._activity
        return not (self._on_its_own or activity.ready.is_set() or activity.is_compiling)

    def _contend(self, version: str) -> str | None:
        """One try. Returns whom to wait for; or None, if the cache is newer or this run builds."""
        if self._ledger.version != version:
            return None
        if not self.turn.held:
            if not self.turn.acquire():
                return self.turn.path.read_text() or "another run on this host"
            self.turn.path.write_text("")
            self._ledger.roll_back()
        claim = self._claim(version)
        if self._ledger.version != version:
            self._lease.release()
            return None
        builder = self._lease.holder if claim is Claim.BUSY else this_run()
        if self.turn.path.read_text() != builder:
            self.turn.path.write_text(builder)
        if claim is Claim.BUSY:
            return builder
        self.building = True
        if claim is Claim.FAILED:
            say("the builder published nothing; compiling here")
        elif not (version or self._restorer.is_off):
            self._report.tell(
                "elected", f"no snapshot for key {self._workspace.key}; this run builds it"
            )
            if not self._restorer.store_failed:
                self._errands.explain_miss()
        return None

    def _claim(self, version: str) -> Claim:
        try:
            if time.monotonic() < self._list_at and self._lease.has_no_news():
                return Claim.BUSY
        except StoreError as error:
            self._restorer.give_up(error)
        self._list_at = time.monotonic() + LIST_EVERY
        self._restorer.refresh()
        if self._restorer.store_failed or self._restorer.is_off or self._ledger.version != version:
            return Claim.FREE
        try:
            claim = self._lease.claim()
        except NotExclusive as error:
            self._report.warn(str(error))
            return Claim.FREE
        except StoreError as error:
            self._restorer.give_up(error)
            return Claim.FREE
        if claim is not Claim.BUSY or self._lease.has_published:
            self._restorer.refresh()  # the holder may have published since the listing
        return claim
