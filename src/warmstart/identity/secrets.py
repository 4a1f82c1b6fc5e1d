"""Which values must never be stored or shown."""

import re
from collections.abc import Iterable, Mapping, Sequence

from warmstart.probe.settings import may_be_secret

# Shorter values, such as `true` or `none`, are found in generated code by chance.
_SHORTEST_SEARCHED = 8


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
        if may_be_secret(name, value) and len(value) >= _SHORTEST_SEARCHED
    }
