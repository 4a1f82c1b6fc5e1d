"""Which words of a command must never be stored or shown."""

import contextlib
import fnmatch
import itertools
import json
import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePath

from warmstart.identity.programs import is_python
from warmstart.probe.secrets import (
    REDACTED,
    is_file_name,
    is_option,
    may_be_secret,
    may_hash,
    may_show,
    may_store,
    secrets_in,
    without_secrets,
)

# Shorter values, such as `true` or `none`, are found in generated code by chance.
_SHORTEST_SEARCHED = 8

_is_subcommand = re.compile(r"[a-z_]{1,12}").fullmatch
# What the word after each of these is.
_TAKES = {"-m": "module", "serve": "model"}
_LAUNCHES = {"serve", "run", "launch", "exec", "vllm", "sglang", "torchrun", "env", "sh", "bash"}
# The next word is a value, even if it looks like an option.
_PASSWORDS = "password", "passwd", "passphrase", "secret"
_SHELLS = "sh", "bash"
_takes_a_line = re.compile("-[a-z]*c").fullmatch
_is_shell_syntax = re.compile(r"[|&;<>()]+|\$\{?[A-Z_@]+\}?").fullmatch
_is_name = re.compile(r"[-+\w.]+").fullmatch
# Servers, plugins and users' scripts name their own variables with these prefixes too. Each of
# these frameworks has the variables that it knows in its own key, or in its source digest.
_has_shared_prefix = re.compile(
    "env:(?:VLLM|SGLANG|SGL|TORCH|PYTORCH|TRITON|CUDA|JAX|NUMBA)_"
).match
# An engine passes these on, unread, to a connector, a loader or a storage back end.
_is_extra_config = re.compile("extra[-_]config").search
_SHORTEST_PASSWORD = 6
# Characters. Each takes about a tenth of a second, and the rest of a script does not count.
_MOST_PYTHON, MOST_SHELL = 200_000, 20_000
_LONGEST_LINE = 2000
# In Python source: a string or a number, with the name that it is given to, if any; or a comment.
_LITERAL = re.compile(
    r"""(?: (?P<key>["']?) \b(?P<name>\w{1,80}) (?P=key)
        (?: :\ \w{1,9}\ = | \s{0,9} [=:(] ) \s{0,9} [bfru]{0,2} )?
    (?: (?P<quote>"{3}|'{3}) (?P<lines>.*?) (?P=quote)
      | (?P<mark>["']) (?P<line>(?:\\.|[^\\\n])*?) (?P=mark)
      | \b(?P<number>[0-9]{4,})\b )
    | \# (?P<comment>[^\n]*)""",
    re.VERBOSE | re.DOTALL,
)


def redact(argv: Sequence[str]) -> list[str]:
    """A command that is safe to print: it keeps only the words that are plainly no secret."""
    shown, option, previous = list(argv[:1]), "", ""
    for word in argv[1:]:
        name, equals, value = word.partition("=")
        if is_option(word):
            option = word
        elif equals and _is_name(name):
            word = word if may_show(name, value) else f"{name}={REDACTED}"
        elif is_python(PurePath(word).name) or is_file_name(word):
            word, option = (word if may_show(option, word) else REDACTED), ""
        elif not (_is_plain(word, option, previous) or _is_plain_script(word, argv[0], option)):
            word = REDACTED
        elif previous in _TAKES:
            option = ""
        shown.append(previous := word)
    return shown


def may_repeat(argv: Sequence[str]) -> bool:
    """Whether all of a command is safe to print on the host that runs it. There, the name of a
    file that exists is no secret.
    """

    def is_harmless(previous: str, word: str) -> bool:
        if may_be_secret(previous if is_option(previous) else "", word):
            return False
        if is_shell_line(argv, previous):
            with contextlib.suppress(ValueError):
                return may_repeat(["sh", *shlex.split(word)])
        return bool(is_python(word)) or os.path.isfile(word)

    words = zip(argv, argv[1:], redact(argv)[1:], strict=False)
    return all(word == shown or is_harmless(previous, word) for previous, word, shown in words)


def for_store(argv: Sequence[str]) -> list[str]:
    """What others may read of a command: its programs, its options' names, and its numbers."""
    shown = redact(argv)

    def is_public(previous: str, word: str) -> bool:
        is_program = word.endswith((".py", ".pyz", ".sh")) or is_python(PurePath(word).name)
        if is_program or is_option(word) or word in _LAUNCHES:
            return True
        name, equals, value = word.partition("=")
        return may_store(name, value) if equals else may_store(_TAKES.get(previous, previous), word)

    words = itertools.pairwise(shown)
    return shown[:1] + [word if is_public(before, word) else REDACTED for before, word in words]


def for_hashing(argv: Sequence[str]) -> list[str]:
    """A command with only those words that are plainly no password. Anyone who can read a hash
    can test guesses against it, and a script's words tell only where to look for its code.
    """
    words = list(argv[:1])
    for previous, word in itertools.pairwise(argv):
        if previous == "-c" and any(is_python(PurePath(each).name) for each in words):
            words.append(script_for_hashing(word, is_shell=False))
        elif is_shell_line(words, previous):
            words.append(script_for_hashing(word, is_shell=True))
        else:
            words.append(_word_for_hashing(word, previous))
    return words


def is_shell_line(argv: Sequence[str], previous: str) -> bool:
    """Whether the word that follows that one is a line for a shell."""
    return bool(_takes_a_line(previous)) and has_shell(argv)


def has_shell(argv: Sequence[str]) -> bool:
    return any(PurePath(each).name in _SHELLS for each in argv)


def script_for_hashing(text: str, *, is_shell: bool) -> str:
    """Without the words or strings that could be passwords."""
    if not is_shell:
        return _LITERAL.sub(_literal_for_hashing, "\n".join(short_lines(text, _MOST_PYTHON)))
    lines = short_lines(text.replace("\\\n", " "), MOST_SHELL)
    return "\n".join(_line_for_hashing(without_secrets("", line)) for line in lines)


def short_lines(text: str, most: int) -> list[str]:
    """The first `most` characters of those lines that are no embedded data."""
    return "\n".join(e for e in text.splitlines() if len(e) <= _LONGEST_LINE)[:most].split("\n")


def _literal_for_hashing(found: re.Match[str]) -> str:
    if found["comment"] is not None:
        words = without_secrets("", found["comment"]).split()
        return " ".join(["#", *(_unless_password("", word) for word in words)])
    value = found["number"] or found["lines"] or found["line"] or ""
    is_kept = len(value) <= _LONGEST_LINE and _unless_password(found["name"] or "", value) == value
    return found[0] if is_kept else REDACTED


def factor_for_hashing(name: str, value: str) -> str:
    """An option's or a variable's value, without what could be a password.

    A compiler's own variables, and an engine's other options, choose among what it offers. Those
    lose only what is marked as a secret.
    """
    if _has_shared_prefix(name):
        return _unless_password(name, without_secrets(name, value))
    if name.startswith("option:") and (_is_extra_config(name) or _is_extra_config(value)):
        try:
            config = json.loads(value)
        except ValueError:  # one field of it, or a file's name
            return _unless_password(name, value)
        return without_secrets(name, json.dumps(_config_for_hashing(name, config), sort_keys=True))
    return without_secrets(name, value)


def _config_for_hashing(path: str, value: object) -> object:
    if isinstance(value, dict):
        return {name: _config_for_hashing(f"{path}.{name}", each) for name, each in value.items()}
    if isinstance(value, list):
        return [_config_for_hashing(path, each) for each in value]
    is_left_out = _is_extra_config(path) and _unless_password(path, str(value)) == REDACTED
    return REDACTED if is_left_out else value


def _unless_password(name: str, value: str) -> str:
    is_short = len(value) < _SHORTEST_PASSWORD and not may_be_secret(name, value)
    return value if is_short or may_hash(name, value) else REDACTED


def _line_for_hashing(line: str) -> str:
    try:
        return shlex.join(for_hashing(["", *shlex.split(line)])[1:])
    except ValueError:
        return REDACTED


def _word_for_hashing(word: str, previous: str) -> str:
    if is_option(previous) and is_option(word) and previous.endswith(_PASSWORDS):
        return REDACTED
    if is_option(word) or word in _LAUNCHES or _is_shell_syntax(word):
        return word
    name, equals, value = word.partition("=")
    if equals and _is_name(name):
        return word if _is_shell_syntax(value) or may_hash(name, value) else f"{name}={REDACTED}"
    option = _TAKES.get(previous) or (previous if is_option(previous) else "")
    return word if is_python(word) or may_hash(option, word) else REDACTED


def unless_secret(value: str, name: str = "") -> str:
    """For a setting whose meaning is known, such as a store or a cache's place."""
    return REDACTED if may_be_secret(name, value) or "?" in value else value


def _is_plain(word: str, option: str, previous: str) -> bool:
    if previous in _TAKES:
        return may_show(_TAKES[previous], word)
    return may_show(option, word) or (not option and bool(_is_subcommand(word)))


def _is_plain_script(word: str, program: str, option: str) -> bool:
    if option != "-c" or PurePath(program).name not in _SHELLS:
        return False
    try:
        words = ["sh", *shlex.split(word)]
    except ValueError:
        return False
    return redact(words) == words and not may_be_secret("", word)


def secret_values(
    settings: Iterable[tuple[str, str]], overruled: Collection[str] = ()
) -> Mapping[str, str]:
    """What a snapshot is searched for: each value, and the name of the setting that holds it."""
    return {
        secret: name
        for name, value in settings
        if not is_overruled(name, overruled)
        for secret in secrets_in(name, value)
        if len(secret) >= _SHORTEST_SEARCHED
    }


def is_overruled(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatch.fnmatchcase(name.lstrip("-"), each.lstrip("-")) for each in patterns)
