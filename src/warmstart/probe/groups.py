"""Tells the supervisor as this process forms a group of `torch.distributed`.

Only that shows that the processes of `mpirun`, or the pods of a group, are a job and not replicas.
The run may then become a member, which has another workspace.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from . import caches, catalogue, children, imports, messages, program, supervisor, variables


@functools.cache
def watch() -> None:
    imports.after_import("torch.distributed.distributed_c10d", _wrap)


def described(arguments: Mapping[str, Any], environ: Mapping[str, str]) -> tuple[str, int, int]:
    """Where a group meets, this process's rank and its size; from `init_process_group`'s call."""
    address = arguments.get("init_method") or "env://"
    if hasattr(arguments.get("store"), "host"):
        address = f"{arguments['store'].host}:{arguments['store'].port}"
    elif address == "env://":
        address = f"{environ.get('MASTER_ADDR')}:{environ.get('MASTER_PORT')}"

    def given(argument: str, variable: str) -> int:
        value = arguments.get(argument, -1)
        return int(value if value >= 0 else environ.get(variable, -1))

    return address, given("rank", "RANK"), given("world_size", "WORLD_SIZE")


def announce(address: str, rank: int, size: int) -> None:
    """Before it meets the other ranks, so that at the gate all have made their choice."""
    parent = getattr(sys.modules.get("multiprocessing"), "parent_process", lambda: None)()
    group = {"address": address, "rank": rank, "size": size, "pid": os.getpid()}
    group |= {"is_spawned": parent is not None, "can_move": not catalogue.too_late()}
    told = {**program.describe(), "group": group}
    reply = supervisor.tell(messages.Introduce(told))
    channel = reply and reply["set"].get(variables.CHANNEL)
    if channel and channel != os.environ.get(variables.CHANNEL):
        supervisor.follow(reply)
        caches.read_variables()
        children.keep_probe()
        catalogue.confine()


def _wrap(module: Any) -> None:
    import inspect

    original: Callable[..., Any] | None = getattr(module, "init_process_group", None)
    if not original:
        return

    @functools.wraps(original)
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(Exception):  # torch will say what is wrong with its arguments
            arguments = inspect.signature(original).bind(*args, **kwargs).arguments
            address, rank, size = described(arguments, os.environ)
            if size != 1 and arguments.get("backend") != "fake":
                announce(address, rank, size)
                os.environ[variables.RANK] = f"{os.getpid()} {size}"
        return original(*args, **kwargs)

    for owner in module, sys.modules["torch.distributed"]:
        if getattr(owner, "init_process_group", None) is original:
            vars(owner)["init_process_group"] = init_process_group
