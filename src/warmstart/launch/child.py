"""Owns the command's process. Its streams, terminal, signals and exit status pass through."""

import contextlib
import marshal
import os
import resource
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import NoReturn

from warmstart.launch import keeper

# For a server to finish its shutdown, as long as Kubernetes allows by default.
_GRACE = 30.0
_HELD = {*keeper.FORWARDED, *keeper.RELAYS.values(), keeper.KILL_ALL, signal.SIGCHLD}


def original_environment() -> dict[str, str]:
    """In the C locale Python adds LC_CTYPE to its own environment. The command must not see it."""
    with open("/proc/self/environ", "rb") as file:
        entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


class Keeper:
    """It takes a moment to start, so a run starts it first. Without orders it leaves quietly."""

    def __init__(self) -> None:
        keeper.prctl(keeper.PR_SET_CHILD_SUBREAPER, 1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _HELD)
        self.answer, answer = os.pipe()
        orders, self.orders = os.pipe()
        script = os.open(keeper.__file__, os.O_RDONLY)
        for fd in (script, orders, answer):
            os.set_inheritable(fd, True)
        # No word of this holds "warmstart": `pkill -f warmstart` must not pass for a group signal.
        python = os.path.realpath(sys.executable)
        words = [python, "-I", "-S", f"/proc/self/fd/{script}", *map(str, (script, orders, answer))]
        self.pid = os.spawnv(os.P_NOWAIT, python, words)  # posix_spawn leaves two signals ignored
        for fd in (script, orders, answer):
            os.close(fd)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Child:
    """Start it and wait for it in the main thread, which is the one that handles signals."""

    def __init__(
        self,
        parent: Keeper,
        argv: Sequence[str],
        environ: Mapping[str, str],
        *,
        disposable: bool = False,
    ) -> None:
        """A `disposable` command is run for warmstart's own ends, and leaves nothing behind."""
        self.pid, self._answer = parent.pid, parent.answer
        self._disposable = disposable
        self._ended = threading.Event()
        self._stopped = False
        self._interrupted_by = 0
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _HELD)
        with contextlib.suppress(BrokenPipeError), open(parent.orders, "wb") as orders:
            marshal.dump((os.getpid(), [*argv], {**environ}, [*map(int, mask)]), orders)
        self._handlers = {number: signal.signal(number, self._relay) for number in keeper.FORWARDED}
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def wait(self) -> int:
        """Its exit status, or minus the signal that ended it."""
        while (reaped := os.wait())[0] != self.pid:
            pass  # as process 1, this one inherits every orphan in the container
        self._ended.set()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        with open(self._answer, "rb") as file:
            answer = file.read()
        if not answer or self._disposable:  # with no answer, the keeper itself was killed
            keeper.kill_descendants()
        if self._disposable and self._interrupted_by:
            return -self._interrupted_by  # whatever it says itself, its work was cut short
        return 0 if self._stopped else os.waitstatus_to_exitcode(int(answer or reaped[1]))

    def stop(self) -> None:
        """From another thread: ask it to end, then insist. Either way that counts as success."""
        self._stopped = True
        self._send(keeper.RELAYS[signal.SIGTERM])
        if not self._ended.wait(_GRACE):
            self.kill()

    def kill(self, *, wait: bool = True) -> None:
        """End all of its processes at once. Only another thread can wait for that."""
        self._send(keeper.KILL_ALL)
        if wait:
            self._ended.wait()

    def _relay(self, number: int, _frame: object) -> None:
        if number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            self._interrupted_by = number
        self._send(keeper.RELAYS[signal.Signals(number)])

    def _send(self, number: int) -> None:
        if not self._ended.is_set():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


def exit_as(status: int) -> NoReturn:
    """End as the command did. A shell stops its loop only if a signal really ended its child."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)  # process 1 survives this
    os._exit(shell_status(status))  # without waiting for a thread that a hung store holds


def shell_status(status: int) -> int:
    return 128 - status if status < 0 else status
