"""What a standby does until it becomes the process that was spawned. See `vllm.py`."""

from __future__ import annotations

import fcntl
import importlib
import json
import os
import signal
import socket
import sys

from . import garbage

# Longer than a model takes to download. One that has left is only a spawn as usual.
_PATIENCE = 3600.0
_MOST_DESCRIPTORS = 253  # in one message, on Linux

module = ""  # what it stands by for


def wait() -> str:
    """Returns the program that the spawn would have run."""
    try:
        with socket.socket(fileno=int(sys.argv[1])) as channel:
            channel.set_inheritable(False)
            channel.settimeout(_PATIENCE)
            return _import_and_wait(channel)
    except BaseException:
        os._exit(1)  # in silence: if its import failed, the real spawn will say why


def _import_and_wait(channel: socket.socket) -> str:
    global module
    with channel.makefile("rb") as lines:
        module, sys.path[:], sys.argv[:] = json.loads(lines.readline())
    __import__(module)
    garbage.freeze()
    importlib.import_module(".vllm", __package__).use_the_wait()
    channel.sendall(b"+")
    orders, received, _, _ = socket.recv_fds(channel, 1 << 16, _MOST_DESCRIPTORS)
    program, numbers, ignored = json.loads(orders)
    # The spawn's pickles name these descriptors by their numbers in the parent.
    aside = [fcntl.fcntl(each, fcntl.F_DUPFD, max(numbers) + 1) for each in received]
    for each in received:
        os.close(each)
    for each, number in zip(aside, numbers):
        if fcntl.fcntl(each, fcntl.F_DUPFD, number) != number:
            raise OSError(f"descriptor {number} is in use")
        os.close(each)
    for number in signal.valid_signals():
        if number in ignored:
            signal.signal(number, signal.SIG_IGN)
        elif signal.getsignal(number) == signal.SIG_IGN:
            is_interrupt = number == signal.SIGINT
            signal.signal(number, signal.default_int_handler if is_interrupt else signal.SIG_DFL)
    sys.argv[:] = ["-c", "--multiprocessing-fork"]
    channel.sendall(b"+")
    return str(program)
