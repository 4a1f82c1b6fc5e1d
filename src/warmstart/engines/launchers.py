"""Reads what a launcher would start, for the commands that must not start it.

It is a forecast, and knows only the plainest use of a shell. A run goes by what the probe sees.
"""

import itertools
import os
import re
import shlex
import string
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from warmstart import engines
from warmstart.identity.programs import find, find_python, is_launcher, is_python, script_head

_SHELLS = ("sh", "bash", "dash", "zsh")
# These run the rest of their words, after options and numbers of their own.
_WRAPPERS = ("nice", "ionice", "nohup", "setsid", "stdbuf", "time", "timeout", "tini", "dumb-init")
_is_for_a_wrapper = re.compile(r"-.*|[0-9.]+[smhd]?").fullmatch
# With these, only the shell can tell what happens.
_is_opaque = re.compile(
    r"""\$\( | ` | << | \(\s*\) | \|\| | \s activate\b
    | (?:^|[;&]) \s* (?:if|for|while|case|function|eval|module|declare|typeset|unset|read)\b""",
    re.MULTILINE | re.VERBOSE,
).search
_PYTHON_PROGRAMS = ".py", "vllm", "sglang", "torchrun", "pytest"
_TAKE_A_VALUE = {
    *("-n", "--name", "-p", "--prefix", "--cwd", "--python", "--project", "--directory"),
    *("--with", "--extra", "--group", "--package", "--env-file"),
}
_assignment = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL).fullmatch
_LONGEST_SCRIPT, _DEEPEST = 1 << 16, 5


class Launch(msgspec.Struct, frozen=True):
    argv: Sequence[str]
    environ: Mapping[str, str]
    python: Sequence[str]  # the words that start its interpreter
    directory: str


def hides_command(argv: Sequence[str], environ: Mapping[str, str]) -> bool:
    """Whether it may start a server that its own words do not name."""
    is_script = script_head(find(argv[0], environ) or "") is not None
    has_reader = any(Path(word).name in (*_SHELLS, "make", "just") for word in argv)
    return is_launcher(argv, environ) and (is_script or has_reader)


def read(argv: Sequence[str], environ: Mapping[str, str], depth: int = 0) -> Launch | None:
    """It may change the directory."""
    if not argv or depth > _DEEPEST:
        return None
    name = Path(argv[0]).name
    if name in ("env", "exec") or _assignment(argv[0]):
        words = argv[name in ("env", "exec") :]
        given = [*itertools.takewhile(bool, map(_assignment, words))]
        changes = {each[1]: each[2] for each in given if each}
        return read(words[len(given) :], {**environ, **changes}, depth + 1)
    if name in _WRAPPERS:
        return read([*itertools.dropwhile(_is_for_a_wrapper, argv[1:])], environ, depth + 1)
    if [*argv[1:2]] == ["run"] and name in ("uv", "conda", "mamba", "micromamba", "poetry"):
        return _of_manager(argv, environ)
    if not is_launcher(argv, environ):
        interpreter = find_python(argv, environ)
        return Launch(argv, environ, [interpreter], os.getcwd()) if interpreter else None
    if name in _SHELLS and len(argv) > 2 and re.fullmatch("-[eux]*c", argv[1]):
        return _of_script(argv[2], argv[4:], dict(environ), depth)
    path, *arguments = argv[1:] if name in _SHELLS and argv[1:] else argv
    if name not in _SHELLS:
        path = find(path, environ) or ""
        if not (script_head(path) or "").partition("\n")[0].strip().endswith(_SHELLS):
            return None
    if not os.path.isfile(path) or os.path.getsize(path) > _LONGEST_SCRIPT:
        return None
    return _of_script(os.fsdecode(Path(path).read_bytes()), arguments, dict(environ), depth)


def _of_manager(argv: Sequence[str], environ: Mapping[str, str]) -> Launch | None:
    """The manager is asked for its Python. So no word that could be a command may come before."""
    at = 2
    while at < len(argv) and argv[at].startswith("-"):
        at += 1 + (argv[at] in _TAKE_A_VALUE)
    if at >= len(argv) or not _is_program(argv[at]):
        return None
    rest = ["python"] * argv[at].endswith(".py") + [*argv[at:]]
    as_it_is = {**environ, "UV_NO_SYNC": "1", "UV_OFFLINE": "1"}
    return Launch(rest, as_it_is, [*argv[:at], "python"], os.getcwd())


def _of_script(
    text: str, arguments: Sequence[str], environ: dict[str, str], depth: int
) -> Launch | None:
    """Its engine, or else the one Python that it starts."""
    found = []
    if _is_opaque(text):
        return None
    for command in _commands(text):
        words = [part for word in command for part in _expanded(word, arguments, environ)]
        if not words:
            continue
        if words[0] in (".", "source"):
            if not words[-1].endswith("bin/activate"):
                return None
            folder = os.path.abspath(os.path.dirname(words[-1]))
            environ["PATH"] = f"{folder}:{environ.get('PATH', '')}"
        elif words[0] == "cd":
            os.chdir(words[-1])
        elif words[0] == "export" or all(map(_assignment, words)):
            environ |= {each[1]: each[2] for each in map(_assignment, words) if each}
        elif launch := read(words, dict(environ), depth + 1):
            if engines.recognise(launch.argv, launch.environ).model_cache:
                return launch
            found.append(launch)
    return found[0] if len(found) == 1 else None


def _commands(text: str) -> Iterator[list[str]]:
    for line in text.replace("\\\n", "").splitlines():
        words = shlex.shlex(
            re.sub(r"(?<!\S)[0-9](?=>)", "", line), posix=True, punctuation_chars=";&|<>"
        )
        words.whitespace_split, words.commenters = True, ""
        tokens = itertools.takewhile(lambda word: not word.startswith("#"), words)
        for is_end, group in itertools.groupby(tokens, re.compile("[;&|]+").fullmatch):
            if not is_end:
                yield [*itertools.takewhile(lambda word: not re.fullmatch("[&<>]+", word), group)]


def _expanded(word: str, arguments: Sequence[str], environ: Mapping[str, str]) -> Sequence[str]:
    if word in ("$@", "${@}"):
        return arguments
    word = re.sub(r"\$\{(\w+):?-([^{}]*)\}", lambda found: environ.get(found[1]) or found[2], word)
    return [os.path.expanduser(string.Template(word).substitute(environ))]


def _is_program(word: str) -> bool:
    return bool(is_python(Path(word).name)) or word.endswith(_PYTHON_PROGRAMS)
