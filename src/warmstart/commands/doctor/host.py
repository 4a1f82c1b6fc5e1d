"""Checks the work directory, and where the compilers would keep their caches."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from warmstart.commands.doctor.diagnosis import Diagnosis
from warmstart.console import size
from warmstart.errors import cause
from warmstart.probe.catalogue import FOLDERS

_LITTLE_ROOM = 2e9
_NETWORK = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "weka", "9p", "fuse.")
_USUAL = ("~/.cache/vllm", "~/.triton", "~/.cache/torch_extensions", "~/.cache/outlines")


def work_dir(folder: Path) -> Diagnosis:
    check, advice = "work directory", "give another with --work-dir, the same on every host"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return Diagnosis("problem", check, f"cannot write to {folder} ({cause(error)})", advice)
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        return Diagnosis("problem", check, f"{folder} is mounted noexec", advice)
    if kind := _network_kind(str(folder)):
        return Diagnosis("problem", check, f"{folder} is on {kind}, and must be local", advice)
    detail = f"{folder}, with {size(free := shutil.disk_usage(folder).free)} free"
    return (
        Diagnosis("warning", check, detail, advice)
        if free < _LITTLE_ROOM
        else Diagnosis("ok", check, detail)
    )


def caches(environ: Mapping[str, str]) -> Iterator[Diagnosis]:
    places = [*filter(None, map(environ.get, FOLDERS)), *map(os.path.expanduser, _USUAL)]
    shared = {place: kind for place in places if (kind := _network_kind(place))}
    for place, kind in shared.items():
        advice = "start everything that uses it with `warmstart run`, which keeps it local"
        yield Diagnosis("warning", "caches", f"{place} is on {kind}", advice)
    if not shared:
        yield Diagnosis("ok", "caches", "none is on a network file system")


def _network_kind(place: str) -> str | None:
    path = Path(os.path.realpath(place))
    above = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
    mount = max(reversed(above), key=lambda m: len(m.mountpoint), default=None)
    return mount.fstype if mount and mount.fstype.startswith(_NETWORK) else None
