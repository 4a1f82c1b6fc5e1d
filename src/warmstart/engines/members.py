"""Tells whether a run is one member of a job that spans several, by what its launcher has set."""

import re
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from warmstart.engines.command import ALONE, Member

_is_loopback = re.compile(r"(?:\w+://)?(?:localhost|127\.|\[?::1|/)").match


def parse(text: str) -> Member:
    """The value of `--member`."""
    if text == "none":
        return ALONE
    match = re.fullmatch("(.+):([0-9]+)/([0-9]+)", text)
    if not match or int(match[2]) >= int(match[3]):
        raise ValueError("it must be `none`, or JOB:RANK/SIZE with RANK below SIZE, as train:0/2")
    return Member(match[1], int(match[2]), int(match[3]))


def meeting_at(address: str, *more: str) -> str:
    """A job's name. No two jobs listen on one address at a time, unless it is a host's own."""
    return " ".join([address, *more, socket.gethostname() if _is_loopback(address) else ""])


def number(text: str | None, default: int) -> int:
    """The launcher will say what is wrong with one that is no number."""
    return int(text) if text and text.strip().isdecimal() else default


def of_environment(environ: Mapping[str, str]) -> Member:
    """A wrapper around each rank: torchrun and its kin come first, since srun may start those."""
    if "RANK" in environ and "WORLD_SIZE" in environ and "MASTER_ADDR" in environ:
        job = meeting_at(environ["MASTER_ADDR"], environ.get("MASTER_PORT", ""))
        return Member(job, number(environ["RANK"], 0), number(environ["WORLD_SIZE"], 1))
    step = [environ.get(f"SLURM_{name}", "") for name in ("CLUSTER_NAME", "JOB_ID", "STEP_ID")]
    size = number(environ.get("SLURM_STEP_NUM_TASKS"), 1)  # a batch script itself has none
    return Member(" ".join(step), number(environ.get("SLURM_PROCID"), 0), size)


def of_this_node(environ: Mapping[str, str]) -> dict[str, str]:
    """Without the variables of ranks that a launcher within the command has dealt out.

    Those ranks are all one run. So are those that meet on loopback.
    """
    is_dealt = "LOCAL_RANK" in environ or _is_loopback(environ.get("MASTER_ADDR", ""))
    hidden = "SLURM_STEP_NUM_TASKS", *["RANK"] * bool(is_dealt)
    return {name: value for name, value in environ.items() if name not in hidden}


def of_rank(node: Member, environ: Mapping[str, str]) -> Member:
    """A node's rank, as torchrun tells it to its processes once it has been dealt out."""
    size = number(environ.get("GROUP_WORLD_SIZE"), node.size)
    return Member(node.job, number(environ["GROUP_RANK"], 0), size)


def of_process_group(arguments: Mapping[str, Any], environ: Mapping[str, str]) -> Member:
    """From a call of `torch.distributed.init_process_group`."""
    rank, size = arguments.get("rank", -1), arguments.get("world_size", -1)
    if rank < 0 or size < 0:
        return of_environment(environ)
    address = arguments.get("init_method") or "env://"
    if hasattr(arguments.get("store"), "host"):
        address = f"{arguments['store'].host}:{arguments['store'].port}"
    elif address == "env://":
        address = f"{environ.get('MASTER_ADDR')}:{environ.get('MASTER_PORT')}"
    return Member(meeting_at(address), rank, size)


def of_torchrun(
    argv: Sequence[str], settings: Sequence[tuple[str, str]], environ: Mapping[str, str]
) -> Member | None:
    launchers = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
    if not any(Path(word).name in launchers for word in argv):
        return None
    given = {name[2:].replace("-", "_"): value for name, value in reversed(settings)}

    def option(name: str, default: str) -> str:
        return given.get(name, environ.get(f"PET_{name.upper()}", default))

    fewest, _, most = option("nnodes", "1").partition(":")
    size = number(most or fewest, 1)
    address = f"{option('master_addr', '127.0.0.1')}:{option('master_port', '29500')}"
    job = meeting_at(option("rdzv_endpoint", "") or address, option("rdzv_id", ""))
    is_static = option("rdzv_backend", "static") == "static"  # the others deal out ranks later
    return Member(job, number(option("node_rank", "0"), 0) if is_static else None, size)
