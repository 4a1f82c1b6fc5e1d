"""`doctor`: tries what a run depends on, and says what to do about each finding."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
import psutil

from warmstart.commands.foresee import foresee
from warmstart.console import size
from warmstart.errors import cause
from warmstart.plan.plan import Plan
from warmstart.probe.catalogue import FOLDERS
from warmstart.probe.hooks import Kind
from warmstart.probe.versions import CHECKED
from warmstart.store import open_store
from warmstart.store.interface import CHUNK, SCRATCH, NotExclusive, Store, StoreError
from warmstart.supervisor.channel import Channel, Message

_SAMPLE = 8  # chunks: enough to get past the round trip, and quick on a poor link
_SLOW = 20e6  # bytes a second; below it, a gigabyte takes about as long as a compile
_LITTLE_ROOM = 2e9
_IMPORT_PATIENCE = 600
_NETWORK = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "weka", "9p", "fuse.")
_USUAL = ("~/.cache/vllm", "~/.triton", "~/.cache/torch_extensions", "~/.cache/outlines")
_EXERCISE = "from _warmstart_probe import trials; trials.main()"


class Finding(msgspec.Struct):
    """Its fields are public, as the output of `--json`."""

    status: str  # "ok", "warning" or "problem"
    check: str
    detail: str
    advice: str = ""


def examine(plan: Plan) -> Iterator[Finding]:
    yield from _store(store := open_store(plan.settings.store))
    yield _work_dir(plan.settings.work_dir)
    yield from _caches(plan.environ)
    if not (inner := foresee(plan, store)) and plan.interpreter:
        detail = (
            f"cannot tell which Python {plan.argv[0]} starts; trying {plan.interpreter.executable}"
        )
        yield Finding("warning", "probe", detail, "run it once, or name that one: doctor -- PYTHON")
    yield from _versions(inner or plan)
    yield from _probe(inner or plan)


def _store(store: Store) -> Iterator[Finding]:
    name, sample = f"{SCRATCH}/{os.urandom(8).hex()}", [os.urandom(CHUNK)] * _SAMPLE
    try:
        store.list(SCRATCH)
    except StoreError as error:
        yield Finding("problem", "store: reach", str(error), "check --store and your credentials")
        return
    yield Finding("ok", "store: reach", store.location)
    if store.is_world_writable():
        yield Finding("warning", "store: mode", "anyone can write", "narrow it, or use --trust")
    try:
        began = time.monotonic()
        store.put(name, sample)
        written = time.monotonic()
        if b"".join(store.get(name)) != b"".join(sample):
            raise StoreError("what was read back is not what was written")
        up, down = (
            _SAMPLE * CHUNK / took for took in (written - began, time.monotonic() - written)
        )
        yield Finding("ok", "store: write", "written and read back")
        speed = f"{size(up)}/s up, {size(down)}/s down"
        slow = ("warning", "store: speed", speed, "use a store that is nearer to this host")
        yield Finding(*slow) if down < _SLOW else Finding("ok", "store: speed", speed)
        if store.create(name, b"again"):
            raise NotExclusive(store.location)
        yield Finding("ok", "store: exclusive create", "one run of a herd will compile")
    except NotExclusive as error:
        yield Finding(
            "warning", "store: exclusive create", str(error), "build first with `compile`"
        )
    except StoreError as error:
        yield Finding("warning", "store: write", str(error), "fine for readers; use --read-only")
    finally:
        with contextlib.suppress(StoreError):
            store.delete(name)


def _work_dir(folder: Path) -> Finding:
    check, advice = "work directory", "give another with --work-dir, the same on every host"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return Finding("problem", check, f"cannot write to {folder} ({cause(error)})", advice)
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        return Finding("problem", check, f"{folder} is mounted noexec", advice)
    if kind := _network_kind(str(folder)):
        return Finding("problem", check, f"{folder} is on {kind}, and must be local", advice)
    detail = f"{folder}, with {size(free := shutil.disk_usage(folder).free)} free"
    return (
        Finding("warning", check, detail, advice)
        if free < _LITTLE_ROOM
        else Finding("ok", check, detail)
    )


def _caches(environ: Mapping[str, str]) -> Iterator[Finding]:
    places = [*filter(None, map(environ.get, FOLDERS)), *map(os.path.expanduser, _USUAL)]
    shared = {place: kind for place in places if (kind := _network_kind(place))}
    for place, kind in shared.items():
        advice = "start everything that uses it with `warmstart run`, which keeps it local"
        yield Finding("warning", "caches", f"{place} is on {kind}", advice)
    if not shared:
        yield Finding("ok", "caches", "none is on a network file system")


def _network_kind(place: str) -> str | None:
    path = Path(os.path.realpath(place))
    above = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
    mount = max(reversed(above), key=lambda m: len(m.mountpoint), default=None)
    return mount.fstype if mount and mount.fstype.startswith(_NETWORK) else None


def _versions(plan: Plan) -> Iterator[Finding]:
    packages = plan.interpreter.factors() if plan.interpreter else {}
    for package, checked in CHECKED.items():
        found = (packages.get(f"package:{name}") for name in checked.distributions)
        version = next(filter(None, found), "").partition(" ")[0]
        if version and not checked.covers(version):
            known = checked.first + f" to {checked.last}" * (checked.last != checked.first)
            detail = f"{package} {version} is outside the releases that were checked, {known}"
            advice = "its hooks may fit and yet miss new work; try a cold and a strict start"
            yield Finding("warning", "versions", detail, advice)


def _probe(plan: Plan) -> Iterator[Finding]:
    if plan.interpreter is None:
        yield Finding("problem", "probe", "no Python was found", "name yours: doctor -- COMMAND")
        return
    heard: dict[str, dict[str, Message]] = {}

    def listen(event: Message) -> None:
        events = heard.setdefault(event.event, {})
        if event.what not in events or (event.kind and Kind(event.kind).is_vital):
            events[event.what] = event  # of two hooks on one function, the one that matters more

    python, give_up = plan.interpreter.executable, time.monotonic() + _IMPORT_PATIENCE
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Channel()) as channel:
        (scratch := Path(folder, f"runs/{os.urandom(6).hex()}")).mkdir(parents=True)
        channel.listen(scratch / "socket")
        environ, null = plan.environment(Path(folder), scratch / "socket"), subprocess.DEVNULL
        argv = [python, "-c", _EXERCISE]
        with subprocess.Popen(argv, env=environ, stdin=null, stdout=null, stderr=null) as trials:
            while trials.poll() is None and time.monotonic() < give_up:
                for received in channel.receive(0.05):
                    if isinstance(received, tuple) and received[1]:
                        listen(received[1])
                        channel.detach(received[0]).close()
            trials.kill()
    has_ended = not trials.returncode
    yield from _hooks(heard.get("unhooked", {}), heard.get("drifted", {}))
    if not has_ended:
        yield Finding(
            "problem", "probe", f"it did not run to its end in {python}", "use Python 3.9+"
        )
        return
    for what in heard.get("untried", ()):
        yield Finding("warning", "probe", f"cannot {what}", "its hooks were not all tried")
    if frameworks := heard.get("framework"):
        yield Finding("ok", "probe", f"tried {', '.join(frameworks)} in {python}")
    else:
        yield Finding(
            "warning", "probe", f"{python} has no framework", "name yours: doctor -- COMMAND"
        )


def _hooks(unhooked: Mapping[str, Message], drifted: Mapping[str, Message]) -> Iterator[Finding]:
    advice = "use a version that docs/compilers.md lists"
    for name, event in unhooked.items():
        detail = f"cannot hook {name} ({event.reason})"
        if Kind(event.kind).is_vital:
            yield Finding("problem", "probe", detail, f"strict runs will fail; {advice}")
        else:
            yield Finding("warning", "probe", detail, f"runs will lack a {event.kind}; {advice}")
    for name, event in drifted.items():
        if name not in unhooked:
            detail = f"{name} has changed ({event.reason})"
            yield Finding("warning", "probe", detail, f"its hook passes that on; or {advice}")
