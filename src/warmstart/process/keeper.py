"""The command's parent: a small process that outlives a killed supervisor to end the command.

It is a subreaper, so every process that the command starts stays below it. It also sorts out
signals. All three processes share one process group, as the terminal and job control need, so a
signal that reached both the supervisor and the keeper has reached the command too. One that
reached only one of them is passed on.

It runs as a script under `python -I -S`, with all signals blocked. The supervisor writes the
command to a pipe, and then a byte for each signal. The end of the pipe is the supervisor's death.
"""

import contextlib
import ctypes
import errno
import marshal
import os
import resource
import select
import signal
import struct
import sys
import time

# The two copies of one signal to a group arrive together; one is relayed by a busy supervisor.
_WAIT_FOR_OWN_COPY, _WAIT_FOR_RELAY = 0.02, 1.0
_SIGNAL_INFO = struct.Struct("I4xi116x")  # of signalfd(2): the number, and who sent it
PR_SET_PDEATHSIG, PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 1, 15, 36
NO_FORK = b"no fork"  # in place of the command's wait status
# The names of `store/delegate.py`'s process and of `prefetch`'s. They end with their supervisor,
# unless a hung mount holds them.
_SPARED = b"(warmstart-store", b"(warmstart-fetch"


def prctl(option: int, value: int | bytes) -> None:
    argument = ctypes.c_ulong(value) if isinstance(value, int) else value
    ctypes.CDLL(None).prctl(option, argument, *[ctypes.c_ulong(0)] * 3)


def kill_descendants() -> None:
    """For a subreaper: as each child dies its own children become ours, until none is left."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            spared = []
            for pid in filter(str.isdecimal, os.listdir("/proc")):
                with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as f:
                    name, _, rest = f.read().rpartition(b")")
                    if int(rest.split()[1]) == os.getpid():
                        spared.append(name.endswith(_SPARED))
                        os.kill(int(pid), 0 if spared[-1] else signal.SIGKILL)
            if spared and all(spared):
                return
            time.sleep(0.005)


def execute(
    argv: list[str],
    environ: dict[str, str],
    mask: list[int],
    files: tuple[int, int],
    ignores_children: bool,
) -> int:
    """Become the command, or return the status that a shell would give."""
    resource.setrlimit(resource.RLIMIT_NOFILE, files)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if ignores_children:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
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


def _keep(command: int, orders: int, signals: int) -> int:
    """Returns the command's wait status."""
    while signal.sigtimedwait(signal.valid_signals() - {signal.SIGCHLD}, 0):
        pass  # it came before the fork, so the supervisor's copy must go on
    unmatched: list[tuple[float, int, int, bool]] = []  # until when, what, from where, to be sent
    while True:
        timeout = max(0.0, min(unmatched)[0] - time.monotonic()) if unmatched else None
        arrived, ready = [], select.select([signals, orders], [], [], timeout)[0]
        for number, code in _SIGNAL_INFO.iter_unpack(
            os.read(signals, 4096) if signals in ready else b""
        ):
            if number != signal.SIGCHLD:
                arrived.append((time.monotonic() + _WAIT_FOR_RELAY, number, signals, code <= 0))
        for number in (os.read(orders, 4096) or [signal.SIGKILL]) if orders in ready else ():
            if number == signal.SIGKILL:
                kill_descendants()
                return signal.SIGKILL
            arrived.append((time.monotonic() + _WAIT_FOR_OWN_COPY, number, orders, True))
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == command:
                return reaped[1]
        for each in arrived:
            twin = next((o for o in unmatched if o[1] == each[1] and o[2] != each[2]), None)
            if twin:
                unmatched.remove(twin)
            # A stop that was passed on late must not outlast the continue that went to the group.
            if not twin or each[1] == signal.SIGCONT or os.getpgid(command) != os.getpgrp():
                unmatched.append((time.monotonic(), each[1], 0, True) if twin else each)
        while unmatched and (first := min(unmatched))[0] <= time.monotonic():
            unmatched.remove(first)
            if first[3]:
                with contextlib.suppress(PermissionError):
                    os.kill(command, first[1])


def _main(script: int, orders: int, answer: int) -> None:
    os.close(script)
    signals = ctypes.CDLL(None).signalfd(-1, b"\xff" * 128, os.O_CLOEXEC)
    content, length = b"", int.from_bytes(os.read(orders, 4), "little")
    while len(content) < length and (part := os.read(orders, length - len(content))):
        content += part
    if not length or len(content) < length:
        return
    for fd in (orders, answer):
        os.set_inheritable(fd, False)
    prctl(PR_SET_NAME, b"keeper")
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    try:
        command = os.fork()
    except OSError:
        os.write(answer, NO_FORK)
        return
    if not command:
        try:
            prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            os._exit(execute(*marshal.loads(content)))
        finally:
            os._exit(126)
    status = _keep(command, orders, signals)
    with contextlib.suppress(OSError):
        os.write(answer, b"%d" % status)


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
    os._exit(0)
