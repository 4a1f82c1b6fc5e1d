"""The command's parent: a small process that outlives a killed supervisor to end the command.

It is a subreaper, so every process that the command starts stays below it. It also sorts out
signals. All three processes share one process group, as the terminal and job control need, so a
signal that reached both the supervisor and the keeper has reached the command too. One that
reached only one of them is passed on.

It runs as a script under `python -I -S`, and imports only the standard library.
"""

import contextlib
import ctypes
import errno
import marshal
import os
import signal
import sys
import time

FORWARDED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH, signal.SIGPWR),
)
# The supervisor speaks in real-time signals, which queue and cannot be mistaken for the originals.
KILL_ALL = int(signal.SIGRTMIN)  # the kernel sends it too, when the supervisor dies
RELAYS = {number: signal.SIGRTMIN + 1 + index for index, number in enumerate(FORWARDED)}
_RELAYED = {relay: number for number, relay in RELAYS.items()}

# The two copies of one signal to a group arrive together; one is relayed by a busy supervisor.
_WAIT_FOR_OWN_COPY = 0.02
_WAIT_FOR_RELAY = 1.0

PR_SET_PDEATHSIG, PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 1, 15, 36


def prctl(option: int, value: int | bytes) -> None:
    argument = ctypes.c_ulong(value) if isinstance(value, int) else value
    ctypes.CDLL(None).prctl(option, argument, *[ctypes.c_ulong(0)] * 3)


def kill_descendants() -> None:
    """For a subreaper: as each child dies its own children become ours, until none is left."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for pid in _children():
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.005)


def _children() -> list[int]:
    found = []
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(pid))
    return found


def _execute(argv: list[str], environ: dict[str, str], mask: list[int]) -> int:
    """Become the command, or return the status that a shell would give."""
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        os.execvpe(argv[0] or " ", argv, environ)
    except ValueError:
        failure = errno.ENOENT
    except OSError as error:
        failure = error.errno or errno.EINVAL
    if failure == errno.ENOEXEC:  # a script without a `#!` line
        os.execve("/bin/sh", ["sh", "-c", 'exec "$0" "$@"', *argv], environ)
    reason = "command not found" if failure == errno.ENOENT else os.strerror(failure).lower()
    os.write(2, os.fsencode(f"warmstart: {argv[0]}: {reason}\n"))
    return 127 if failure == errno.ENOENT else 126


def _keep(command: int) -> int:
    """Returns the command's wait status."""
    unmatched: list[tuple[float, int, bool]] = []  # when it expires, the signal, from a process
    wanted = {signal.SIGCHLD, KILL_ALL, *FORWARDED, *_RELAYED}
    while True:
        timeout = max(0.0, unmatched[0][0] - time.monotonic()) if unmatched else 3600.0
        info = signal.sigtimedwait(wanted, timeout)
        if info is None:
            if unmatched and (expired := unmatched.pop(0))[2]:
                os.kill(command, expired[1])
        elif info.si_signo == KILL_ALL:
            kill_descendants()
            return signal.SIGKILL
        elif info.si_signo in FORWARDED:
            unmatched.append((time.monotonic() + _WAIT_FOR_RELAY, info.si_signo, info.si_code <= 0))
        elif number := _RELAYED.get(info.si_signo):
            if twin := next((each for each in unmatched if each[1] == number), None):
                unmatched.remove(twin)
            to_group = twin or signal.sigtimedwait([number], _WAIT_FOR_OWN_COPY)
            if not to_group or os.getpgid(command) != os.getpgrp():
                os.kill(command, number)
        else:
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == command:
                    return reaped[1]


def _main(script: int, orders: int, answer: int) -> None:
    with open(orders, "rb") as file:
        try:
            supervisor, argv, environ, mask = marshal.loads(file.read())
        except EOFError:
            return
    os.close(script)
    os.set_inheritable(answer, False)
    prctl(PR_SET_NAME, b"keeper")
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    prctl(PR_SET_PDEATHSIG, KILL_ALL)
    if os.getppid() != supervisor:
        return
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (command := os.fork()):
        try:
            os._exit(_execute(argv, environ, mask))
        finally:
            os._exit(126)
    status = _keep(command)
    with contextlib.suppress(OSError):
        os.write(answer, b"%d" % status)


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
    os._exit(0)
