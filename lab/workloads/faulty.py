"""`warmstart`, with short leases and with the fault that $FAULT names.

kill:N    SIGKILL itself just before its Nth change to a file
pause:N   SIGSTOP itself there
lose:N    make its Nth write to the store, and then report that it timed out
clock:N   have a wall clock that is N seconds ahead
threads:N have at most N threads besides the main one
bug:MODULE:FUNCTION   raise there
"""

import itertools
import os
import pkgutil
import signal
import sys
import threading
import time

from warmstart.cli import main
from warmstart.store import lease
from warmstart.store.directory import Directory
from warmstart.store.interface import Transient

lease.RENEW_EVERY, lease.TAKEOVER_AFTER = 0.1, 0.5
kind, _, when = os.environ.get("FAULT", "").partition(":")
steps, supervisor = itertools.count(1), os.getpid()
CHANGES = {"os.rename", "os.link", "os.symlink", "os.remove", "os.rmdir", "os.mkdir"}


def at_step(event, args):
    is_change = event in CHANGES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))
    if is_change and "__pycache__" not in str(args[0]) and next(steps) == int(when):
        os.kill(supervisor, signal.SIGKILL if kind == "kill" else signal.SIGSTOP)


def losing(operation):
    def lossy(*args):
        result = operation(*args)
        if next(steps) == int(when):
            raise Transient("timed out")
        return result

    return lossy


def start_if_room(thread, start=threading.Thread.start):
    if threading.active_count() > int(when):
        raise RuntimeError("can't start new thread")
    start(thread)


if kind == "threads":
    threading.Thread.start = start_if_room
elif kind == "bug":
    module, _, function = when.partition(":")
    owner, _, name = function.rpartition(".")
    setattr(pkgutil.resolve_name(f"warmstart.{module}:{owner}"), name, lambda *_, **__: {}["bug"])
elif kind in ("kill", "pause"):
    sys.addaudithook(at_step)
elif kind == "lose":
    Directory.put, Directory.create = losing(Directory.put), losing(Directory.create)
elif kind == "clock":
    real = time.time
    time.time = lambda: real() + int(when)
main()
