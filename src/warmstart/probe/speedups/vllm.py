"""Starts the processes of `vllm serve` early, so that they import side by side.

The server spawns its engine, which spawns the workers, and each first imports the same modules.
A cold start notes how each was spawned. A warm one starts a *standby* from each note, which
imports and waits. It takes the place of the real spawn only if it was started just as that would
be. If anything differs, it is killed, the spawn goes ahead as usual, and the note is taken anew.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import fcntl
import functools
import glob
import itertools
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import caches, messages, ranks, supervisor, variables
from ..compilers.vllm import ROOT, layers
from ..hooks import Call, Kind, hook
from ..secrets import may_be_secret
from . import garbage

_ENGINE, _WORKER = "vllm.v1.engine.core", "vllm.v1.executor.multiproc_executor"
_PROGRAM = f"exec(__import__('{__package__}.standby_main', fromlist=['wait']).wait())"
# Out of the way of the descriptors that a spawn passes on, which must keep their numbers.
_HIGH_DESCRIPTOR = 512
# What a child inherits, as /proc names it.
_INHERITED = ("Umask", "Uid", "Gid", "Groups", "Cap", "Cpus_allowed", "Mems_allowed")
# No later start has the same: a replica's devices, and the folder that several API servers share.
_OF_THIS_START = "_VISIBLE_DEVICES", "PROMETHEUS_MULTIPROC_DIR"
_LIMITS = {value for name, value in vars(resource).items() if name.startswith("RLIMIT_")}


def _environment() -> dict[str, str]:
    """From C, since a library may have set what `os.environ` does not show."""
    table = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    entries = itertools.takewhile(bool, (table[index] for index in itertools.count()))
    found = dict(os.fsdecode(entry).partition("=")[::2] for entry in entries)
    found.pop(variables.PASSED_ON, None)  # it follows from the others, and a standby gets its own
    return found


def _circumstances(
    module: str, command: Sequence[str], environ: dict[str, str], path: list[str]
) -> dict[str, object]:
    """What a process started now would have. Limits and ignored signals can be given later."""
    with open("/proc/thread-self/status") as status:
        inherited = dict(line.split(":") for line in status if line.startswith(_INHERITED))
    return {
        **environ,
        "the module": module,
        "sys.path": path,
        "the interpreter": list(map(os.fsdecode, command)),
        "the arguments": sys.argv[:],
        "the directory": os.getcwd(),
        "the standard streams": [os.fstat(number)[1:3] for number in range(3)],
        "the priority": os.nice(0),
        "the process group": os.getpgrp(),
        **inherited,
    }


class _Standby:
    def __init__(self, note: dict[str, Any]) -> None:
        environ = {k: v for k, v in _began_with.items() if k not in note["unset"]}
        environ |= {k: _began_with.get(k, "").join(parts) for k, parts in note["set"].items()}
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        command = [note["wrapper"] or sys.executable, *flags]
        path = os.pathsep.join(_first_path).join(note["path"]).split(os.pathsep)
        self._expected = _circumstances(note["module"], command, environ, path)
        ends = socket.socketpair()
        with ends[0], ends[1]:  # ours too, since this process may itself be a standby
            ours, high = (fcntl.fcntl(e, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR) for e in ends)
        self._channel = socket.socket(fileno=ours)
        self._channel.settimeout(None)
        try:
            self._process = subprocess.Popen(
                [*command, "-c", _PROGRAM, str(high)],
                env=environ,
                pass_fds=[high],
                restore_signals=False,
            )
        finally:
            os.close(high)
        orders = [note["module"], path, sys.argv]
        self._channel.sendall(json.dumps(orders).encode() + b"\n", socket.MSG_NOSIGNAL)

    def take_over(
        self, module: str, words: Sequence[str], descriptors: Sequence[int]
    ) -> int | None:
        """Its process id, once it runs the spawn's program."""
        actual = _circumstances(module, words[:-3], _environment(), sys.path)
        names = sorted(actual.keys() | self._expected.keys())
        if moved := [name for name in names if actual.get(name) != self._expected.get(name)]:
            why = f"vLLM's spawn differs from its standby in {moved[0]}"
            supervisor.explain(f"{why}; spawning as usual (see --no-standby)")
            return None
        for limit in _LIMITS:
            resource.prlimit(self._process.pid, limit, resource.getrlimit(limit))
        numbers = sorted(set(descriptors))
        ignored = [n for n in signal.valid_signals() if signal.getsignal(n) == signal.SIG_IGN]
        orders = json.dumps([words[-2], numbers, ignored]).encode()
        if not self._channel.recv(1):  # it has imported, or died
            return None
        socket.send_fds(self._channel, [orders], numbers)
        if not self._channel.recv(1):
            return None
        supervisor.tell(messages.StandbyTookOver(module))
        self._process.returncode = 0  # from here on, multiprocessing waits for it
        return self._process.pid

    def close(self) -> None:
        self._channel.close()
        self._process.kill()
        self._process.wait()


_in_standby = sys.modules.get(f"{__package__}.standby_main")
_is_server = os.path.basename(sys.argv[0]) == "vllm" and sys.argv[1:2] == ["serve"]
_began_with, _first_path = _environment() if _is_server else {}, sys.path[:]
_is_first = not _in_standby and "--multiprocessing-fork" not in getattr(sys, "orig_argv", ())
_pid = os.getpid()
_spawned = 0
_spawning = threading.local()
_lock = threading.Lock()
_standbys: dict[int, _Standby] = {}


def _start_standbys() -> None:
    if supervisor.tell(messages.AskStandby()):  # which waits for the restore
        with _lock, contextlib.suppress(OSError, ValueError, LookupError):
            for index in itertools.count(_spawned):  # until there is no such note
                with open(_note_of(index)) as file:
                    note = json.load(file)
                _standbys[index] = _Standby(note)
    garbage.own_threads -= 1


def use_the_wait() -> None:
    """For a standby that has imported. An engine that has workers holds no model."""
    if not _standbys:
        layers.read_ahead()


def _dismiss() -> None:
    while _standbys and os.getpid() == _pid:
        _standbys.popitem()[1].close()


def _note_of(index: int) -> str:
    parent = "server" if _is_first else "engine"
    return os.path.join(caches.folder(ROOT), "standby", _kind_of_host(), f"{parent}-{index}.json")


@functools.cache
def _kind_of_host() -> str:
    """What vLLM's spawns go by. It gives each child a share of the CPUs in OMP_NUM_THREADS. From
    0.34, on a host with several NUMA nodes, it starts each through numactl, near its GPU.
    """
    files = ["/sys/fs/cgroup/cpu.max", "/sys/fs/cgroup/cpu/cpu.cfs_quota_us"]
    facts: list[object] = [len(os.sched_getaffinity(0))]
    if os.path.isdir("/sys/devices/system/node/node1"):
        gpus = sorted(map(os.path.basename, glob.glob("/proc/driver/nvidia/gpus/*")))
        files += [f"/sys/bus/pci/devices/{address}/numa_node" for address in gpus]
        facts += [os.cpu_count(), os.environ.get("CUDA_VISIBLE_DEVICES")]
    for file in files:
        with contextlib.suppress(OSError):
            facts.append(Path(file).read_text())
    return ranks.name_of(facts)[:12]


def _take_note(file: str, module: str, executable: str) -> None:
    """A value is noted as what surrounds the old one, so that it suits another host's too."""
    now = _environment()
    changed = {k: v for k, v in now.items() if _began_with.get(k) != v}
    if any(may_be_secret(k, v) or k.endswith(_OF_THIS_START) for k, v in changed.items()):
        return
    note = {
        "module": module,
        "wrapper": "" if executable == sys.executable else executable,
        "set": {k: v.split(_began_with.get(k) or "\0") for k, v in changed.items()},
        "unset": sorted(_began_with.keys() - now.keys()),
        "path": os.pathsep.join(sys.path).split(os.pathsep.join(_first_path)),
    }
    os.makedirs(os.path.dirname(file), exist_ok=True)
    caches.write_whole(Path(file), json.dumps(note).encode())


@hook(Kind.SPEEDUP, "multiprocessing.popen_spawn_posix", "Popen._launch(self, process_obj) -> None")
def _launch(call: Call, process_obj: Any) -> Any:
    _spawning.module = getattr(getattr(process_obj, "_target", None), "__module__", None)
    return call()


@hook(
    Kind.SPEEDUP,
    "multiprocessing.util",
    "spawnv_passfds(path, args, passfds) -> int",
    replaces=True,
)
def _spawn(call: Call, args: Sequence[str], passfds: Sequence[int]) -> Any:
    global _spawned
    module = getattr(_spawning, "module", "")
    is_ours = _is_server and os.getpid() == _pid and module in (_ENGINE, _WORKER)
    if not is_ours or args[-1] != "--multiprocessing-fork":
        return call()
    with _lock:
        note, standby = _note_of(_spawned), _standbys.pop(_spawned, None)
        _spawned += 1
    with contextlib.suppress(OSError, ValueError):
        if standby:
            with contextlib.closing(standby):
                if pid := standby.take_over(module, args, passfds):
                    return pid
        if standby or not os.path.exists(note):
            _take_note(note, module, os.fsdecode(args[0]))
    return call()


garbage.is_api_server = _is_server and _is_first
if _is_server and (_is_first or getattr(_in_standby, "module", "") == _ENGINE):
    garbage.own_threads += 1
    threading.Thread(target=_start_standbys, daemon=True).start()
    atexit.register(_dismiss)
