"""Decides when a run seals and publishes what it has compiled."""

import math
import time

from warmstart.console import say
from warmstart.errors import WarmstartError, cause
from warmstart.launch.activity import summarise
from warmstart.launch.context import Context
from warmstart.launch.deployment import Deployment
from warmstart.launch.gate import Gate
from warmstart.launch.guard import Guard
from warmstart.launch.ledger import Work
from warmstart.launch.publisher import Publisher
from warmstart.launch.restorer import Restorer

# A pause in compiling that counts as its end, for a command with no readiness signal.
MOMENT = 2.0
# A pause that counts as readiness, if the command has no signal or has not given it.
LONG_QUIET = 60.0
# Generations after the first come no faster than this, since each one is a whole upload.
GENERATION_EVERY = 30.0
# With no compile to prompt it: how often to look for new files, and to retry a failed publish.
RESCAN_EVERY = 300.0


class Checkpoints:
    def __init__(
        self,
        context: Context,
        restorer: Restorer,
        gate: Gate,
        deployment: Deployment | None,
        guard: Guard,
    ) -> None:
        self._guard = guard
        self._context = context
        self._activity = context.activity
        self._restorer = restorer
        self._gate = gate
        self._deployment = deployment
        self._publisher = Publisher(context, restorer)
        self.error: str | None = None  # why the last one published nothing
        self._sealed = 0  # how many of the compiles are in the ledger
        self._sealed_seconds = 0.0
        self._told = 0  # and how many have been put in a line
        self._scanned_at = self._published_at = self._retry_at = -math.inf
        self._handed_over_at = -math.inf  # last, in the build that it still holds

    @property
    def _is_early(self) -> bool:
        """Whether a server that is not up yet may well compile more."""
        activity = self._activity
        is_up = activity.ready.is_set() or activity.quiet_for >= LONG_QUIET
        return self._context.plan.health is not None and not is_up

    def is_due(self) -> bool:
        activity, now = self._activity, time.monotonic()
        if activity.is_busy or now < self._retry_at:
            return False
        if not (self._gate.reached or activity.compiles or self._context.report.ready):
            return False  # sealing now would begin a build that no other host's can join
        if not (activity.ready.is_set() or activity.quiet_for >= MOMENT):
            return False
        if self._is_early:  # its followers can load a graph while it warms up
            has_more = self._gate.building and len(activity.compiles) > self._sealed
            is_rested = now >= self._handed_over_at + GENERATION_EVERY
            return has_more and is_rested and not self._context.plan.settings.proving
        if self._deployment and not self._deployment.is_up and activity.ready.is_set():
            return True
        if self._gate.building or self._retry_at > self._scanned_at:
            return True
        if len(activity.compiles) == self._told:
            return now >= self._scanned_at + RESCAN_EVERY
        return activity.quiet_for >= MOMENT and now >= self._published_at + GENERATION_EVERY

    def take(self, *, final: bool, publish: bool = True, proven: bool = False) -> bool:
        """Seal what is new and publish it. Returns False if that has to be tried again."""
        done = False
        if self._gate.deciding.acquire(timeout=MOMENT):
            try:
                self._tell_compiles()
                self.error = None
                done = self._seal_and_publish(final, publish, proven)
            except (WarmstartError, OSError) as error:
                self._give_up(cause(error), quietly=self._restorer.store_failed)
                done = True
            finally:
                self._gate.deciding.release()
        if done:
            self._scanned_at, self._retry_at = time.monotonic(), -math.inf
        else:
            self._retry_at = time.monotonic() + MOMENT
        return done

    def _seal_and_publish(self, final: bool, publish: bool, proven: bool) -> bool:
        ledger, settings = self._context.ledger, self._context.plan.settings
        compiles, seconds = self._activity.compiles[:], self._activity.compile_seconds
        digests = {each.digest for each in compiles[self._sealed :]}
        work = Work(
            digests,
            seconds - self._sealed_seconds,
            {*self._activity.models},
            proven,
            source_digests=self._guard.uses_digests,
            is_shareable=self._guard.vouches_for,
            secrets=self._context.plan.secrets,
        )
        if (state := ledger.seal(work)) is None:
            if not ledger.abandon_if_tainted():
                return False
            self._give_up("a compile on this host was killed", quietly=not (publish and digests))
            return True
        self._sealed, self._sealed_seconds = len(compiles), seconds
        if self._deployment:
            if publish:
                self._deployment.publish(state, final=final, proven=proven)
            return True
        if self._is_early and not final:  # so this run stays the builder
            self._handed_over_at = time.monotonic()
            if settings.publishes and self._publisher.owes(state):
                self._publisher.publish(state)
            return True
        has_handed_over, self._handed_over_at = self._handed_over_at > -math.inf, -math.inf
        if not (publish and settings.publishes):
            self._gate.release()
            return True
        if not self._publisher.owes(state):
            self._gate.release(failed=not has_handed_over)
            self._publisher.remove_damaged()
            return True
        if not self._gate.turn.acquire():
            return False
        if not self._gate.building:
            self._published_at = time.monotonic()
        done = self._publisher.publish(state)
        self._gate.release()
        return done

    def _give_up(self, reason: str, *, quietly: bool) -> None:
        self.error = reason
        if self._deployment:
            self._deployment.is_up = True
        if not quietly:
            self._context.report.warn(f"not published: {reason}")
        self._gate.release(failed=not quietly or self._restorer.store_failed)

    def _tell_compiles(self) -> None:
        compiles = self._activity.compiles[self._told :]
        self._told += len(compiles)
        if not compiles:
            return
        what = str(compiles[0]) if len(compiles) == 1 else summarise(compiles)
        if compiles[0].after_ready:
            say(f"compiled after it was ready: {what}")
        elif self._restorer.found:
            say(f"compiled in spite of the snapshot: {what}")
        else:
            say(f"compiled {what}")
