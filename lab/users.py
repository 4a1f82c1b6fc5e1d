"""Runs commands as other users, within one host."""

import shlex
import sys
from pathlib import Path

from cluster import ROOT

# Mount commands that leave nothing of the machine's own file systems writable.
READ_ONLY_ROOT = "for m in / $(stat -c %m /tmp); do mount -o remount,bind,ro $m; done"


def open_to_all():
    """Mount commands that let any user reach Python and this checkout, within one host."""
    needed = [Path(sys.base_prefix).resolve(), ROOT]
    closed = {p for path in needed for p in (path, *path.parents) if not p.stat().st_mode & 1}
    steps = [
        f'mkdir "$0/{i}" && mount --bind {shlex.quote(str(p))} "$0/{i}"'
        for i, p in enumerate(needed)
    ]
    steps += [f"mkdir -p {p} && mount -t tmpfs -o mode=755 tmpfs {p}" for p in sorted(closed)]
    steps += [f'mkdir -p {p} && mount --bind "$0/{i}" {p}' for i, p in enumerate(needed)]
    return " && ".join([*steps, 'chmod 1777 "$0/work"'])


def as_user(cluster, uid, argv, *, on, env=None):
    switch = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--groups=5000"]
    umask = ["sh", "-c", 'umask 077; exec "$@"', "sh"]
    env = {"WARMSTART_REPORT": "", **(env or {})}
    return cluster.start([*switch, *umask, *argv], on=on, env=env, cwd="/")
