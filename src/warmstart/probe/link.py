"""Connects to the supervisor. `supervisor.py` has the protocol.

Every Python process of a strict run pays for this file, and it may run in the middle of any
import. So it imports nothing that is written in Python.
"""

from __future__ import annotations

import _socket
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Seconds that a supervisor may take to accept a connection, as a `struct timeval`.
_PATIENCE = (10).to_bytes(8, sys.byteorder) + bytes(8)


def spare_address(channel: str) -> str:
    """A name outside the file system, which no cleaner can take."""
    return f"\0warmstart-{os.path.basename(os.path.dirname(channel))}"


def is_own_user(connection: _socket.socket) -> bool:
    """A spare address has no permissions, so each end checks the other."""
    peer = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return int.from_bytes(peer[4:8], sys.byteorder) == os.geteuid()


def at_path(action: Callable[[str], object], channel: str) -> None:
    """Bind or connect by a name that fits in 108 bytes, however deep the work directory is."""
    folder = os.open(os.path.dirname(channel), os.O_PATH)
    try:
        action(f"/proc/self/fd/{folder}/{os.path.basename(channel)}")
    finally:
        os.close(folder)


def connect(channel: str) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(None)  # whatever default the command has set
        connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDTIMEO, _PATIENCE)
        try:
            at_path(connection.connect, channel)
        except (FileNotFoundError, ConnectionRefusedError):
            connection.connect(spare_address(channel))
            if not is_own_user(connection):
                raise
    except OSError:
        connection.close()
        raise
    return connection


def is_listening(channel: str) -> bool:
    try:
        connect(channel).close()
    except OSError:
        return False
    return True


def notify(channel: str, patience: float, message: str, *fields: str) -> None:
    """One of `messages.py` that has no reply. Its fields are words which JSON need not escape."""
    listed = ", ".join(f'"{each}"' for each in fields)
    try:
        connection = connect(channel)
        try:
            connection.sendall(f'["{message}", [{listed}]]\n'.encode(), _socket.MSG_NOSIGNAL)
            connection.settimeout(patience)
            connection.recv(1)
        finally:
            connection.close()
    except OSError:
        pass
