"""Owns the command's process. Its streams, terminal, signals and exit status pass through.

Every thread blocks all signals, and the main one does nothing but wait for them. So no signal is
lost or late, whatever the rest of the supervisor is doing.
"""

import contextlib
import marshal
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from warmstart.process import keeper

_INTERRUPTS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_HARMLESS = {signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH}
# What warmstart was given, and the command gets.
_MASK = [*map(int, signal.pthread_sigmask(signal.SIG_BLOCK, []))]
_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)
_INHERITED = _MASK, _FILES, signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN


class Child:
    """Its keeper takes a moment to start, so make it early. It needs `beside_signals`."""

    latest: "Child | None" = None

    def __init__(self) -> None:
        if not os.path.isdir("/proc/self"):
            raise OSError("/proc is not mounted")
        self.has_started = self.has_ended = False
        self.interrupted_by = self._status = 0
        self._lock = threading.Lock()
        self.ended, answer = os.pipe()  # readable once the command has ended
        orders, self._orders = os.pipe()
        given = os.open(keeper.__file__, os.O_RDONLY), orders, answer
        for fd in given:
            os.set_inheritable(fd, True)
        # No word of this holds "warmstart": `pkill -f warmstart` must not pass for a group signal.
        python = os.path.realpath(sys.executable)
        words = [python, "-I", "-S", f"/proc/self/fd/{given[0]}", *map(str, given)]
        try:
            self.pid = os.spawnv(os.P_NOWAIT, python, words)  # posix_spawn leaves signals ignored
        finally:
            for fd in given:
                os.close(fd)
        Child.latest = self

    def start(self, argv: Sequence[str], environ: Mapping[str, str]) -> None:
        content = marshal.dumps(([*argv], {**environ}, *_INHERITED))
        try:
            with self._lock, open(self._orders, "wb", closefd=False) as orders:
                orders.write(len(content).to_bytes(4, "little") + content)
                orders.flush()
                self.has_started = True
        except BrokenPipeError:
            raise OSError(f"cannot start another {os.path.realpath(sys.executable)}") from None

    def send(self, number: int) -> bool:
        """SIGKILL ends all of its processes. False if it is not running."""
        with self._lock, contextlib.suppress(BrokenPipeError):
            if self.has_started and not self.has_ended:
                os.write(self._orders, bytes([number]))
            return self.has_started and not self.has_ended
        return True

    def wait(self) -> int:
        """Its exit status, or minus the signal that ended it."""
        if self.has_ended:
            return self._status
        answer = os.read(self.ended, 32)
        if answer == keeper.NO_FORK or not self.has_started:
            self.has_started = False
            raise OSError("cannot start another process")
        self._status = os.waitstatus_to_exitcode(int(answer or signal.SIGKILL))
        self.has_ended = True
        if not answer:  # the keeper itself was killed
            keeper.kill_descendants()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self.pid, 0)
        return self._status


def beside_signals(work: Callable[[], int | None]) -> int:
    """Call it first, in the main thread. It does `work` in another, and gives its result."""
    outcome: list[int | BaseException] = []

    def run() -> None:
        try:
            outcome.append(work() or 0)
        except BaseException as error:
            outcome.append(error)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGCHLD)

    keeper.prctl(keeper.PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    threading.Thread(target=run, daemon=True).start()
    while not outcome:
        _handle(signal.sigwaitinfo(signal.valid_signals()))
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]


def _handle(info: signal.struct_siginfo) -> None:
    number, child = info.si_signo, Child.latest
    if number in (signal.SIGCHLD, signal.SIGXCPU) and (
        info.si_code > 0 or info.si_pid == os.getpid()
    ):
        # These are about this process. As process 1 it inherits every orphan in the container.
        with contextlib.suppress(ChildProcessError):
            while child and child.has_started and not child.has_ended:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    break
        return
    is_ignored = number in _MASK or signal.getsignal(number) is signal.SIG_IGN
    if child and number in _INTERRUPTS and not is_ignored:
        child.interrupted_by = number
    is_passed_on = child is not None and child.send(number)
    if is_ignored:
        return
    if number in _STOPS:  # a shell knows of no process but this one
        if signal.SIGCONT not in signal.sigpending():
            signal.raise_signal(number)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    elif is_passed_on or number in _HARMLESS:
        return
    elif not (child and child.has_ended):
        keeper.kill_descendants()  # such as a download
        exit_as(-number)
    elif number in _INTERRUPTS:
        exit_as(-number)


def become(argv: Sequence[str], environ: Mapping[str, str]) -> int:
    """The last resort, in the main thread. It returns only if the command cannot be run."""
    keeper.kill_descendants()
    keeper.prctl(keeper.PR_SET_CHILD_SUBREAPER, 0)
    return keeper.execute([*argv], {**environ}, *_INHERITED)


def original_environment() -> dict[str, str]:
    """In the C locale Python adds LC_CTYPE to its own environment. The command must not see it."""
    with contextlib.suppress(FileNotFoundError), open("/proc/self/environ", "rb") as file:
        entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
        return {name: value for name, equals, value in entries if name and equals}
    return dict(os.environ)


def exit_as(status: int) -> NoReturn:
    """End as the command did. A shell stops its loop only if a signal really ended its child."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)  # process 1 survives this
    os._exit(shell_status(status))  # without waiting for a thread that a hung store holds


def shell_status(status: int) -> int:
    return 128 - status if status < 0 else status
