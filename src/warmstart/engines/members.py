"""Tells whether a run is one member of a job that spans several, by what its launcher has set."""

import re
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from warmstart.engines.command import ALONE, Member
from warmstart.identity.programs import is_python
from warmstart.probe.groups import described

_is_loopback = re.compile(r"(?:\w+://)?(?:localhost|127\.|\[?::1|/)").match
# These import torch themselves, and only then deal out ranks, by options or files of their own.
_DEALERS = "accelerate", "accelerate-launch", "deepspeed", "ds"
_DEALER_MODULES = "accelerate.commands.", "deepspeed.launcher."
# A node's rank and the number of nodes: from torchrun, which accelerate calls, and from DeepSpeed.
_OF_A_NODE = ("GROUP_RANK", "GROUP_WORLD_SIZE"), ("CROSS_RANK", "CROSS_SIZE")
# A process's rank and their number: from Open MPI, and from MPICH with its descendants.
_OF_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE")
_OF_A_POD = (("LWS_WORKER_INDEX", "LWS_GROUP_SIZE"),)


class Group(msgspec.Struct, frozen=True):
    """Of `torch.distributed`, as a process that is about to form it tells."""

    address: str
    rank: int
    size: int
    pid: int = 0
    is_spawned: bool = False  # by multiprocessing, so its run has other processes
    can_move: bool = True  # none of its compilers is bound to a workspace yet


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
    if arguments.get("rank", -1) < 0 or arguments.get("world_size", -1) < 0:
        return of_environment(environ)
    address, rank, size = described(arguments, environ)
    return Member(meeting_at(address), rank, size)


def deals_ranks(argv: Sequence[str]) -> bool:
    """Whether it is a launcher whose job shows only in the variables that it gives its ranks."""
    at = 1 if is_python(Path(argv[0]).name) else 0
    program = next((word for word in argv[at:] if not word.startswith("-")), "")
    is_module = "-m" in argv[:3] and program.startswith(_DEALER_MODULES)
    return is_module or Path(program).name in _DEALERS


def has_siblings(environ: Mapping[str, str]) -> bool:
    """Whether it was started as one of several. They may be a job, or replicas."""
    return _place(environ, _OF_MPI + _OF_A_POD).has_peers


def of_process(outer: Mapping[str, str], own: Mapping[str, str], group: Group | None) -> Member:
    """What one process shows of its run, by its variables beside the run's, and by its group."""
    dealt = [pair for pair in _OF_A_NODE if pair[0] not in outer]
    meeting = meeting_at(own.get("MASTER_ADDR", ""), own.get("MASTER_PORT", ""))
    node = _place(own, dealt, meeting)
    if not group:
        return node
    if node.has_peers or not group.can_move:
        return node if group.can_move else ALONE
    # Each replica may have a group of its own, so it must be the one that spans the siblings.
    mpi = _place(outer, _OF_MPI, meeting_at(group.address))
    if (mpi.rank, mpi.size) == (group.rank, group.size) and node is ALONE and not group.is_spawned:
        return mpi
    leader = outer.get("LWS_LEADER_ADDRESS", "")
    is_at_leader = leader and re.match(rf"(?:\w+://)?{re.escape(leader)}[.:]", group.address)
    return _place(outer, _OF_A_POD, meeting_at(group.address)) if is_at_leader else ALONE


def _place(environ: Mapping[str, str], pairs: Sequence[tuple[str, str]], job: str = "") -> Member:
    for rank, size in pairs:
        if rank in environ and size in environ:
            return Member(job, number(environ[rank], 0), number(environ[size], 1))
    return ALONE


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
