"""Which values must never be stored or shown."""

import re
from collections.abc import Iterable, Mapping, Sequence

from warmstart.probe.settings import SECRET_WORD, is_secret

_WITHIN = re.compile(
    rf"""(?<![a-z]){SECRET_WORD}["']?\s*[:=]  # a setting in JSON, code or a query string
    | -{SECRET_WORD}\s                        # an option in a shell command
    | ://[^/\s]*@ | ://\S*\?                  # a URL with a password, or a signed one
    | \bbearer\s | \b(?:hf_|sk-|ghp_)[a-z0-9-]{{16}}""",
    re.IGNORECASE | re.VERBOSE,
).search
# Shorter values, such as `true` or `none`, are found in generated code by chance.
_SHORTEST_SEARCHED = 8


def may_be_secret(name: str, value: str) -> bool:
    return is_secret(name.rpartition(":")[2]) or bool(_WITHIN(value))


def redact(argv: Sequence[str]) -> list[str]:
    """A command that is safe to print."""
    shown = []
    option = ""
    for word in argv:
        name, equals, value = word.partition("=")
        option = word if word.startswith("-") else option
        if equals and re.fullmatch(r"[-\w.]+", name) and may_be_secret(name, value):
            shown.append(f"{name}=REDACTED")
        else:
            is_value = word != option and option != "--key"  # warmstart's own, which holds none
            shown.append("REDACTED" if may_be_secret(option * is_value, word) else word)
    return shown


def secret_values(settings: Iterable[tuple[str, str]]) -> Mapping[str, str]:
    """What a snapshot is searched for: each value, and the name of the setting that holds it."""
    return {
        value: name
        for name, value in settings
        if is_secret(name) and len(value) >= _SHORTEST_SEARCHED
    }
