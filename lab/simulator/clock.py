"""Simulated time. Code that blocks runs in a greenlet, which gives way whenever time must pass."""

import heapq
import itertools

from greenlet import GreenletExit, getcurrent, greenlet


class Violation(BaseException):
    """Of an invariant. No handler in the product may take it for a fault of its own."""


class Owner:
    """A process: what it has begun stands still while it is stopped, and ends when it is killed."""

    def __init__(self):
        self.is_dead = False
        self.stopped_until = 0.0
        self.locks = []


class Clock:
    def __init__(self):
        self.now = 0.0
        self.owner = None  # of the code that is running
        self._queue, self._order = [], itertools.count()
        self._greenlets = []

    def __call__(self):
        return self.now

    def at(self, when, owner, function, *args):
        heapq.heappush(self._queue, (when, next(self._order), owner, function, args))

    def spawn(self, owner, function, *args):
        self._greenlets.append(started := greenlet(function, self._loop))
        self.at(self.now, owner, started.switch, *args)

    def sleep(self, seconds):
        self.at(self.now + seconds, self.owner, getcurrent().switch)
        self.suspend()

    def suspend(self):
        """Until someone calls its `switch`, whose argument this returns."""
        if self._loop is None:
            raise GreenletExit
        return self._loop.switch()

    def run(self, begin, after_each, limit):
        self._loop = getcurrent()
        try:
            begin()
            while self._queue and self._queue[0][0] <= limit:
                when, _, owner, function, args = heapq.heappop(self._queue)
                if owner and owner.is_dead:
                    continue
                if owner and owner.stopped_until > when:
                    self.at(owner.stopped_until, owner, function, *args)
                    continue
                self.now, self.owner = when, owner
                function(*args)
                after_each()
        finally:
            self._loop = None
            for each in filter(None, self._greenlets):
                each.throw()
