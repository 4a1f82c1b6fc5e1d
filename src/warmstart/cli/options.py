"""The options that commands share, each with its variable and its checks."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import click

from warmstart.launch.settings import DEFAULT_WAIT, DEFAULT_WORK_DIR

F = TypeVar("F", bound=Callable[..., Any])

# Options end at the first word of the command, so `--` is optional.
WRAPS_A_COMMAND = {"allow_interspersed_args": False}


def _option(
    name: str, check: Callable[[Any], object] | None = None, **details: Any
) -> Callable[[F], F]:
    def callback(_context: click.Context, _option: click.Parameter, value: object) -> object:
        try:
            return value if value is None or check is None else check(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    variable = f"WARMSTART_{name[2:].replace('-', '_').upper()}"
    return click.option(name, envvar=variable, show_envvar=True, callback=callback, **details)


def _path(text: str) -> Path:
    if not text:
        raise ValueError("it is empty")
    return Path(os.path.abspath(os.path.expanduser(text)))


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


command = click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
store = _option(
    "--store",
    metavar="DIR",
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
report = _option("--report", _new_file, metavar="FILE", help="Write what happened here, as JSON.")
