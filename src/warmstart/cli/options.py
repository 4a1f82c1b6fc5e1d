"""The options that commands share, each with its variable and its checks."""

import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import click

from warmstart import debug
from warmstart.cli.sources import Setting, rank
from warmstart.cli.units import parse_age, parse_size
from warmstart.config import variable_of
from warmstart.console import say
from warmstart.engines import members
from warmstart.plan.nesting import inherit
from warmstart.plan.plan import Plan
from warmstart.plan.settings import DEFAULT_WAIT, DEFAULT_WORK_DIR, OnCompile, Settings
from warmstart.probe import switches
from warmstart.process.child import original_environment
from warmstart.snapshot.signing import read_signer, read_trusted

F = TypeVar("F", bound=Callable[..., Any])

# Options end at the first word of the command, so `--` is optional.
WRAPS_A_COMMAND = {"allow_interspersed_args": False}


def _option(
    name: str, check: Callable[[Any], object] | None = None, **details: Any
) -> Callable[[F], F]:
    def callback(context: click.Context, _option: click.Parameter, value: object) -> object:
        if context.resilient_parsing:  # the shell is asking for completions
            return value
        try:
            return value if value is None or check is None else check(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    variable = variable_of(name[2:])
    return click.option(
        name, cls=Setting, envvar=variable, show_envvar=True, callback=callback, **details
    )


def _path(text: str) -> Path:
    if not text:
        raise ValueError("it is empty")
    return Path(os.path.abspath(os.path.expanduser(text)))


def _speedups(names: Sequence[str]) -> Sequence[str]:
    """To name one that has been removed asks for what is already so."""
    for name in sorted({*names} - {*switches.NAMES}):
        say(f"ignoring --without {name}: the speed-ups are {', '.join(switches.NAMES)}")
    return [name for name in names if name in switches.NAMES]


def _new_file(text: str) -> Path:
    path = _path(text)
    if path.is_dir():
        raise ValueError(f"{path} is a directory")
    if not path.parent.is_dir():
        raise ValueError(f"there is no directory {path.parent}")
    return path


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise ValueError(f"{text!r} is not a number of seconds, 0 or more")
    return seconds


def _url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("it must be a URL such as http://127.0.0.1:8000/health")
    return text


def _pairs(texts: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts]
    if not all(name and equals for name, equals, _ in pairs):
        raise ValueError("it must be NAME=VALUE")
    return {name: value for name, _, value in pairs}


def _tags(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII):
            raise ValueError(f"{name!r} must be up to 128 letters, digits, `_`, `.` and `-`")
    return names


command = click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
store = _option(
    "--store",
    metavar="PATH_OR_URL",
    help="Where snapshots are kept. Default: warmstart in your cache directory.",
)
work_dir = _option(
    "--work-dir",
    _path,
    metavar="DIR",
    default=str(DEFAULT_WORK_DIR),
    show_default=True,
    help="Node-local parent of the workspaces; the same path on every host.",
)
wait = _option(
    "--wait",
    _seconds,
    metavar="SECONDS",
    default=f"{DEFAULT_WAIT:g}",
    show_default=True,
    help="The longest wait for another run's compile. 0: never wait.",
)
ready = _option(
    "--ready",
    _url,
    metavar="URL",
    help="The command is up once this answers 200. Known without the option for vLLM.",
)
key = _option("--key", _pairs, metavar="NAME=VALUE", multiple=True, help="Add a factor to the key.")
ignore = _option(
    "--ignore", metavar="FACTOR", multiple=True, help="Leave a factor out. Wildcards are allowed."
)
member = _option(
    "--member",
    members.parse,
    metavar="JOB:RANK/SIZE",
    help="This run's place in a job that spans several, if its launcher is not known; or `none`.",
)
report = _option("--report", _new_file, metavar="FILE", help="Write what happened here, as JSON.")
read_only = _option("--read-only", is_flag=True, help="Never write to the store.")
offline = _option(
    "--offline", is_flag=True, help="No model hub, usage statistics or kernel downloads."
)
error_on_compile = _option(
    "--error-on-compile", is_flag=True, help="Stop with status 123 rather than compile."
)
on_compile = _option(
    "--on-compile",
    type=click.Choice([mode.value for mode in OnCompile]),
    help="What a compile leads to. Default: allow.",
)
allow_compile = _option(
    "--allow-compile",
    metavar="PATTERN",
    multiple=True,
    help="Exempt work that its compiler never caches: a compiler or a name, with wildcards.",
)
not_secret = _option(
    "--not-secret",
    metavar="NAME",
    multiple=True,
    help="A variable or option whose value a snapshot may hold. Wildcards are allowed.",
)
share_data = _option(
    "--share-data", is_flag=True, help="Also publish graphs that hold the program's own data."
)
service = _option(
    "--service",
    metavar="NAME",
    help="What this is a release of, for tags and `gc`. Default: the script's path.",
)
requests = _option("--requests", _path, metavar="FILE", help="More warm-up requests: JSON Lines.")
ray = _option("--ray", metavar="ADDRESS", help="Build on each kind of node of this Ray cluster.")
force = _option("--force", is_flag=True, help="Build from nothing, even if there is a snapshot.")
tag = _option(
    "--tag", _tags, metavar="NAME", multiple=True, help="Name the snapshot, and keep it from gc."
)
sign = _option(
    "--sign",
    lambda text: read_signer(_path(text)),
    metavar="KEYFILE",
    help="Sign what is published, and trust this key.",
)
trust = _option(
    "--trust",
    lambda texts: read_trusted(map(_path, texts)),
    metavar="PUBKEYFILE",
    multiple=True,
    help="Accept only snapshots that are signed with this key.",
)
local_entries = _option(
    "--local-entries", is_flag=True, help="Keep grammars and other run-time entries on this host."
)
plain = _option(
    "--plain", is_flag=True, help="Keep generated code as source to edit. Nothing is shared."
)
no_borrow = _option(
    "--no-borrow", is_flag=True, help="Use only this command's own snapshot, and no other key's."
)
no_bytecode = _option(
    "--no-bytecode", is_flag=True, help="Do not share the bytecode that the environment lacks."
)
no_standby = _option(
    "--no-standby", is_flag=True, help="Do not start vLLM's engine and workers ahead of time."
)
no_prefetch = _option(
    "--no-prefetch", is_flag=True, help="Do not download or read weights ahead of the command."
)
no_readahead = _option(
    "--no-readahead", is_flag=True, help="Do not read modules and libraries ahead of the command."
)
without = _option(
    "--without",
    _speedups,
    metavar="SPEEDUP",
    multiple=True,
    help=f"Turn off a smaller speed-up: {', '.join(switches.NAMES)}.",
)
metrics = _option("--metrics", _new_file, metavar="FILE", help="Write Prometheus metrics here.")
debug_log = _option(
    "--debug-log", _new_file, metavar="FILE", help="Add each event and decision to this file."
)
limit = _option(
    "--limit", type=click.IntRange(0), default=100, show_default=True, help="How many; 0 for all."
)
max_size = _option(
    "--max-size", parse_size, metavar="SIZE", help="Remove the least recently used down to this."
)
older_than = _option(
    "--older-than", parse_age, metavar="AGE", help="Remove what has not been used for this long."
)
keep_last = _option(
    "--keep-last",
    type=click.IntRange(0),
    metavar="N",
    help="Keep only this many proven releases of each command. Default: all.",
)
dry_run = _option("--dry-run", is_flag=True, help="Only say what would be removed.")
as_json = _option("--json", is_flag=True, help="Print the results as JSON.")


def of_the_key(function: F) -> F:
    """The options that say which snapshot a command has, and where."""
    return store(work_dir(key(ignore(member(function)))))


def of_a_run(function: F) -> F:
    """Those that `run` and `activate` have in common."""
    guarantees = read_only, offline, error_on_compile, on_compile, allow_compile, sign, trust
    sharing = not_secret, share_data, service, local_entries, no_borrow
    speedups = no_bytecode, no_prefetch, no_readahead, without
    for option in reversed([wait, *guarantees, *sharing, *speedups, metrics, report, debug_log]):
        function = option(function)
    return of_the_key(function)


def compile_mode(short_form: bool, long_form: str | None) -> OnCompile:
    """If the two forms disagree, a flag outranks a variable, and that the config file."""
    if not short_form or long_form in (None, OnCompile.ERROR.value):
        return OnCompile.ERROR if short_form else OnCompile(long_form or "allow")
    context = click.get_current_context()
    short, long = rank(context, "--error-on-compile"), rank(context, "--on-compile")
    if short == long:
        raise click.UsageError(f"--error-on-compile contradicts --on-compile={long_form}")
    return OnCompile(long_form) if long < short else OnCompile.ERROR


def plan(command: Sequence[str], **settings: Any) -> Plan:
    debug.begin(settings.get("debug_log"))
    environ = original_environment()
    return Plan.make(command, environ, inherit(Settings(**settings), environ))
