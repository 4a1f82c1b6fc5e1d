"""Turns the table of options into flags, and checks their values."""

import contextlib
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
from warmstart.console import be_quiet, say, warn
from warmstart.engines import members
from warmstart.options import DEFAULT_WORK_DIR, GROUPS, Option, options_of
from warmstart.plan.nesting import inherit
from warmstart.plan.plan import Plan
from warmstart.plan.settings import OnCompile, Settings
from warmstart.probe import switches
from warmstart.process.child import original_environment
from warmstart.snapshot.signing import read_signer, read_trusted

F = TypeVar("F", bound=Callable[..., Any])

# Options end at the first word of the command, so `--` is optional.
WRAPS_A_COMMAND = {"allow_interspersed_args": False}


class Grouped(click.Command):
    """A command whose help lists its options under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {each.opts[0]: each.get_help_record(ctx) for each in self.get_params(ctx)}
        sections = {
            heading: [records.pop(f"--{each.name}", None) for each in group]
            for heading, group in GROUPS.items()
        }
        for heading, rows in {**sections, "Other": [*records.values()]}.items():
            if any(rows):
                with formatter.section(heading):
                    formatter.write_dl([*filter(None, rows)])


def of(name: str) -> Callable[[F], F]:
    """Gives a command all the options that the table has for it."""

    def decorate(function: F) -> F:
        for option in reversed(options_of(name)):
            function = _as_flag(option)(function)
        return function

    return decorate


def _as_flag(option: Option) -> Callable[[F], F]:
    check = _CHECKS.get(option.name)

    def callback(context: click.Context, _option: click.Parameter, value: object) -> object:
        if context.resilient_parsing:  # the shell is asking for completions
            return value
        try:
            return value if value is None or check is None else check(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    details: dict[str, Any] = {"is_flag": True}
    if option.value:
        details = {"multiple": option.is_repeated, "type": _TYPES.get(option.name)}
        if not isinstance(details["type"], click.Choice):
            details["metavar"] = option.value
    if option.default:
        details |= {"default": option.default, "show_default": True}
    return click.option(
        f"--{option.name}",
        cls=Setting,
        envvar=option.variable,
        show_envvar=True,
        callback=callback,
        help=option.help,
        **details,
    )


def _path(text: str) -> Path:
    if not text:
        raise ValueError("it is empty")
    return Path(os.path.abspath(os.path.expanduser(text)))


def _speedups(names: Sequence[str]) -> Sequence[str]:
    """To name one that has been removed asks for what is already so."""
    for name in sorted({*names} - {*switches.NAMES}):
        warn(f"ignoring --without {name}: the speed-ups are {', '.join(switches.NAMES)}")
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
            raise ValueError(
                f"{name!r} must be up to 128 letters, digits, `_`, `.` and `-`, "
                "and begin with neither of the last two"
            )
    return names


command = click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)

_TYPES: dict[str, Any] = {
    "on-compile": click.Choice([mode.value for mode in OnCompile]),
    "limit": click.IntRange(0),
    "keep-last": click.IntRange(0),
    "allow-port": click.IntRange(1, 65535),
}
# For the options whose values are more than text. Each raises ValueError.
_CHECKS: dict[str, Callable[[Any], object]] = {
    "work-dir": _path,
    "requests": _path,
    "report": _new_file,
    "metrics": _new_file,
    "debug-log": _new_file,
    "allow-write": lambda texts: [*map(_path, texts)],
    "wait": _seconds,
    "patience": _seconds,
    "ready": _url,
    "key": _pairs,
    "member": members.parse,
    "tag": _tags,
    "sign": lambda text: read_signer(_path(text)),
    "trust": lambda texts: read_trusted(map(_path, texts)),
    "without": _speedups,
    "max-size": parse_size,
    "older-than": parse_age,
}


def compile_mode(short_form: bool, long_form: str | None) -> OnCompile:
    """If the two forms disagree, a flag outranks a variable, and that the config file."""
    if not short_form or long_form in (None, OnCompile.ERROR.value):
        return OnCompile.ERROR if short_form else OnCompile(long_form or "allow")
    context = click.get_current_context()
    short, long = rank(context, "--error-on-compile"), rank(context, "--on-compile")
    if short == long:
        raise click.UsageError(f"--error-on-compile contradicts --on-compile={long_form}")
    return OnCompile(long_form) if long < short else OnCompile.ERROR


def settings(**given: Any) -> Settings:
    debug.begin(given.get("debug_log"))
    if given.get("quiet"):
        be_quiet()
    given["work_dir"] = _writable(given["work_dir"])
    return inherit(Settings(**given), original_environment())


def _writable(work_dir: Path) -> Path:
    """In a container with a read-only root, the place for temporary files stands in for it."""
    with contextlib.suppress(OSError):
        nearest = next(filter(Path.exists, (work_dir, *work_dir.parents)))
        other = _path(os.environ.get("TMPDIR") or DEFAULT_WORK_DIR)
        if os.statvfs(nearest).f_flag & os.ST_RDONLY and os.access(other, os.W_OK):
            say(f"{work_dir} is read-only, so this run works in {other}")
            return other
    return work_dir


def plan(command: Sequence[str], **given: Any) -> Plan:
    return Plan.make(command, original_environment(), settings(**given))
