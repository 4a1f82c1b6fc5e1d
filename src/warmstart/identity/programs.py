"""What a command's words refer to: its scripts, and the Python that will run it."""

import itertools
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

is_python = re.compile(r"(?:python|pypy)[0-9.]*t?").fullmatch
# How pip and uv start a script when the interpreter's path is too long for a `#!` line.
_TRAMPOLINE = re.compile(r"""#!/bin/sh\n'''exec' (?:"([^"$]+)"|'([^'$]+)'|([^\s"'$]+)) """)


def find(word: str, environ: Mapping[str, str]) -> str | None:
    return shutil.which(word, path=environ.get("PATH", os.defpath))


def script_head(path: str) -> str | None:
    """The start of a file that begins with `#!`."""
    try:
        with open(path, "rb") as file:
            head = file.read(4096)
    except OSError:
        return None
    return os.fsdecode(head) if head.startswith(b"#!") else None


def find_python(command: Sequence[str], environ: Mapping[str, str]) -> str | None:
    """The first Python that the command names, looking past wrappers such as `env` and `srun`."""
    for word in (*command, "python3"):
        if not (program := find(word, environ)):
            continue
        if is_python(Path(program).name):
            return program
        if not (head := script_head(program)):
            continue
        if (trampoline := _TRAMPOLINE.match(head)) and trampoline.lastindex:
            return trampoline[trampoline.lastindex]
        for part in head[2:].partition("\n")[0].split():
            if is_python(Path(part).name):
                return find(part, environ)
        if "'''exec'" in head and (beside := Path(program).resolve().with_name("python")).exists():
            return str(beside)  # a relocatable environment's script
    return None


def is_launcher(command: Sequence[str], environ: Mapping[str, str]) -> bool:
    """Whether it only leads to the program, as a shell does, or `conda run`."""
    path = find(command[0], environ) or command[0]
    if is_python(Path(path).name):
        return False
    head = script_head(path) or ""
    in_python = "'''exec'" in head or "python" in head.partition("\n")[0]
    return not in_python or [*command[1:2]] == ["run"]


def as_typed(words: Sequence[str]) -> Sequence[str]:
    """A Python's own words, without the interpreter that an installed script has put first."""
    rest = [*itertools.dropwhile(re.compile("-[bBdOPqsuv]+").fullmatch, words[1:])]
    is_script = (
        is_python(Path(words[0]).name)
        and rest
        and not rest[0].endswith(".py")
        and os.path.isfile(rest[0])
    )
    return [os.path.abspath(rest[0]), *rest[1:]] if is_script and script_head(rest[0]) else words


def isolating_flag(command: Sequence[str], environ: Mapping[str, str]) -> str | None:
    """The flag, if there is one, with which the command's Python would skip `sitecustomize`."""
    program = find(command[0], environ)
    first_line = ((program and script_head(program)) or "").partition("\n")[0]
    words = iter([*first_line[2:].split(), *command])
    if any(is_python(Path(word).name) for word in words):
        for word in words:
            if word in ("-W", "-X"):
                next(words, None)
            elif re.match(r"-[bBdiOPqsuv]*[IES]", word):
                return word
            elif not re.fullmatch(r"-(?:[bBdiOPqsuv]+|[WX].+)", word):
                break
    return None


def scripts(command: Sequence[str], environ: Mapping[str, str]) -> list[Path]:
    """The programs that the command names as text. Installed ones count by their version."""
    found = []
    if (program := find(command[0], environ)) and script_head(program):
        found.append(Path(program))
    folders = [Path(), *map(Path, filter(None, environ.get("PYTHONPATH", "").split(os.pathsep)))]
    for previous, word in itertools.pairwise(command):
        interpreted = is_python(Path(previous).name) or Path(previous).name in ("sh", "bash")
        if previous == "-m":
            module = word.replace(".", "/")
            found += [
                f / name for f in folders for name in (f"{module}.py", f"{module}/__main__.py")
            ]
        elif interpreted or word.endswith((".py", ".sh", ".pyz")):
            found += [Path(word), Path(word, "__main__.py")]
    # Never a stream, which can be read only once: `python /dev/stdin` is a file when redirected.
    return [p for p in found if os.path.isfile(p) and not str(p).startswith(("/dev/", "/proc/"))]
