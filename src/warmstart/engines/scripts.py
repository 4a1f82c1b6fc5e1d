"""What a command's scripts add to its key."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from warmstart.identity.key import Factors, file_fingerprint, fingerprint
from warmstart.identity.secrets import (
    MOST_SHELL,
    has_shell,
    is_shell_line,
    script_for_hashing,
    short_lines,
)
from warmstart.identity.series import outline_of
from warmstart.identity.variables import reaches_no_code
from warmstart.probe.catalogue import steers
from warmstart.probe.secrets import REDACTED, may_hash

# pip starts a Python script by way of a shell if the interpreter's path is long.
_is_for_a_shell = re.compile(r"#!.*\b(?:ba|da|k|z)?sh\b.*\n(?!'''exec)").match
_assignments = re.compile(r"""\b(\w+)=("[^"]*"|\S*)""").findall
_after_an_engine = re.compile(
    r"\b(?:vllm serve|sglang serve|vllm\.entrypoints|sglang\.launch)(.*)"
).findall
_OF_A_REPLICA = re.compile(r"--[\w-]*(?:host|port|addr|address|rank|name|key|token)[ =]+\S+")
_models_in = re.compile(r"""(?i)\bmodel(?:_id|_name|_path)? *= *["']([^"'\n]+)""").findall
_MOST_SEARCHED = 200_000
_expanded_in = re.compile(r"\$\{?([A-Za-z_]\w*)").findall


class Script:
    def __init__(self, path: Path, argv: Sequence[str]) -> None:
        self.path = path
        try:
            content = path.read_bytes()
        except OSError:  # the command will say so itself
            content = b""
        self.text = "" if b"\0" in content else os.fsdecode(content)  # an archive has none
        readers = [before for before, word in itertools.pairwise(argv) if Path(word) == path]
        is_named_so = path.suffix == ".sh" or has_shell(readers)
        self.is_for_a_shell = is_named_so or bool(_is_for_a_shell(self.text))

    @property
    def fingerprint(self) -> str:
        if not self.text:
            return file_fingerprint(self.path)
        return fingerprint(os.fsencode(script_for_hashing(self.text, is_shell=self.is_for_a_shell)))


def outline(argv: Sequence[str], scripts: Sequence[Script]) -> str:
    return outline_of(_text_of(argv, scripts))


def models_in(argv: Sequence[str], scripts: Sequence[Script]) -> list[str]:
    """The strings that it gives to such names as `MODEL`. Each model's releases are a series."""
    found = _models_in("\n".join(short_lines(_text_of(argv, scripts), _MOST_SEARCHED)))
    return sorted({each for each in found if may_hash("model", each)})


def _text_of(argv: Sequence[str], scripts: Sequence[Script]) -> str:
    typed = [word.replace(";", "\n") for before, word in itertools.pairwise(argv) if before == "-c"]
    return "\n".join([*typed, *(each.text for each in scripts)])


def choices(argv: Sequence[str], scripts: Sequence[Script], environ: Mapping[str, str]) -> Factors:
    """The variables from which a shell takes a compiler's variable or an engine's options.

    Runs that differ in those share no code, and so should not share a lease or a snapshot.
    """
    lines = [word for before, word in itertools.pairwise(argv) if is_shell_line(argv, before)]
    texts = [*lines, *(each.text for each in scripts if each.is_for_a_shell)]
    found = {name: environ[name] for text in texts for name in _chosen_in(text) if name in environ}
    return {
        f"option:{name}": value if may_hash(name, value) else REDACTED
        for name, value in found.items()
        if not reaches_no_code(name, value)
    }


def _chosen_in(text: str) -> Iterator[str]:
    text = "\n".join(short_lines(text.replace("\\\n", " "), MOST_SHELL))
    values = [v for name, v in _assignments(text) if steers(name) and not reaches_no_code(name, v)]
    options = [_OF_A_REPLICA.sub("", each) for each in _after_an_engine(text)]
    for each in (*values, *options):
        yield from _expanded_in(each)
