"""The config file: `warmstart.toml`, or `[tool.warmstart]` in `pyproject.toml`.

Its keys are the options' names. Flags and variables outrank it.
"""

import json
import os
import stat
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from warmstart.errors import WarmstartError, cause
from warmstart.options import OPTIONS

VARIABLE = "WARMSTART_CONFIG"
_OWN, _SHARED = "warmstart.toml", "pyproject.toml"
_LARGEST = 1_000_000
# A table of that name holds settings for that command alone.
SECTIONS = "run", "compile", "pull", "gc"
Value = bool | str | list[str]


class Config(msgspec.Struct, frozen=True):
    path: Path | None = None
    values: dict[str, Value] = {}
    own: tuple[str, ...] = ()  # those that the command's section has set
    withheld: tuple[str, ...] = ()

    @property
    def warning(self) -> str:
        return (
            f"ignoring {', '.join(self.withheld)} in {self.path}, which others can change; "
            f"to use that file, name it with --config or {VARIABLE}"
        )


def load(named: str | None, command: str) -> Config:
    """The file that is named, or else the nearest, from the current directory upwards."""
    if named:
        path = Path(os.path.abspath(os.path.expanduser(named)))
        return _interpret(path, _read(path)[0] or {}, command, is_trusted=True)
    try:
        here = Path.cwd()
    except OSError:
        return Config()
    for folder in (here, *here.parents):
        for path in (folder / _OWN, folder / _SHARED):
            if _counts(path):
                table, is_own = _read(path)
                if table is not None:
                    return _interpret(path, table, command, is_trusted=is_own)
    return Config()


def _counts(path: Path) -> bool:
    """Not what a stranger has left in /tmp, nor a project's file that we cannot read."""
    if not os.path.isfile(path) or (path.name == _SHARED and not os.access(path, os.R_OK)):
        return False
    return path.lstat().st_uid == os.geteuid() or not path.parent.stat().st_mode & stat.S_IWOTH


def _read(path: Path) -> tuple[Any, bool]:
    """Its settings, or None if it has none for warmstart; and whether it is this user's."""
    try:
        with path.open("rb") as file:
            content, status = file.read(_LARGEST + 1), os.fstat(file.fileno())
        owners = {status.st_uid, path.lstat().st_uid}
    except OSError as error:
        raise WarmstartError(f"cannot read {path} ({cause(error)})") from error
    is_own = owners == {os.geteuid()} and not status.st_mode & stat.S_IWOTH
    try:
        if len(content) > _LARGEST:
            raise ValueError("it is larger than 1 MB")
        # Most projects' files do not name warmstart, and those cost no import.
        table = (
            _parse(content)
            if path.name != _SHARED or b"warmstart" in content.replace(b"\0", b"")
            else {}
        )
    except (ValueError, RecursionError) as error:
        if path.name == _SHARED and b"tool.warmstart" not in content:
            return None, is_own  # its faults are for the project's other tools to tell
        raise WarmstartError(f"cannot read {path} ({cause(error)})") from error
    if isinstance(tools := table.get("tool"), dict) and "warmstart" in tools:
        return tools["warmstart"], is_own
    return None if path.name == _SHARED else table, is_own


def _parse(content: bytes) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    return tomllib.loads(content.decode(json.detect_encoding(content)))


def _interpret(path: Path, table: Any, command: str, *, is_trusted: bool) -> Config:
    if not isinstance(table, dict):
        raise WarmstartError(f"{path}: tool.warmstart must be a table")
    sections = {n: table[n] for n in SECTIONS if isinstance(table.get(n), dict)}
    values = _values(path, {n: value for n, value in table.items() if n not in sections}, "")
    own = {n: _values(path, each, f"{n}.") for n, each in sections.items()}.get(command, {})
    if own.keys() & (modes := {"on-compile", "error-on-compile"}):  # two forms of one setting
        values = {name: value for name, value in values.items() if name not in modes}
    values |= own
    withheld = tuple(n for n in sorted(values) if not (is_trusted or OPTIONS[n].is_harmless))
    return Config(path, {n: v for n, v in values.items() if n not in withheld}, (*own,), withheld)


def _values(path: Path, table: Mapping[str, Any], section: str) -> dict[str, Value]:
    for name in sorted(table.keys() - OPTIONS.keys()):
        import difflib

        known = [*OPTIONS] if section else [*OPTIONS, *SECTIONS]
        close = difflib.get_close_matches(name.lower().replace("_", "-"), known, 1)
        advice = f"did you mean `{close[0]}`?" if close else "`warmstart config` lists the keys"
        if name in SECTIONS or name == "warmstart":
            advice = f"keys go at the top, or in a table such as [{SECTIONS[0]}]"
        raise WarmstartError(f"{path}: unknown key `{section}{name}`; {advice}")
    try:
        return {name: _value(name, value, path.parent) for name, value in table.items()}
    except ValueError as error:
        raise WarmstartError(f"{path}: `{section}{error}") from None


def _value(name: str, value: Any, folder: Path) -> Value:
    if not OPTIONS[name].value:
        if not isinstance(value, bool):
            raise ValueError(f"{name}` must be true or false, without quotes")
        return value
    if name == "key" and isinstance(value, dict):
        return [f"{factor}={_text(name, each, folder)}" for factor, each in value.items()]
    if OPTIONS[name].is_repeated:
        return [_text(name, e, folder) for e in (value if isinstance(value, list) else [value])]
    return _text(name, value, folder)


def _text(name: str, value: Any, folder: Path) -> str:
    """A path is relative to the file. 1.10 is no fit value for a key, since it would read 1.1."""
    numbers = (int, float) if name == "wait" else () if OPTIONS[name].is_path else (int,)
    if type(value) not in (str, *numbers) or "\0" in str(value):
        raise ValueError(f"{name}` must be {'a number' if name == 'wait' else 'text, in quotes'}")
    if OPTIONS[name].is_path and value and "://" not in value:
        return str(folder / os.path.expanduser(value))
    return str(value)
