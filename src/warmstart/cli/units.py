"""Sizes and ages, as people type them and like to read them."""

import re

_BYTES = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4, "p": 5}
_SECONDS = {
    ("w", "wk", "week"): 604_800,
    ("d", "day"): 86_400,
    ("h", "hr", "hour"): 3600,
    ("m", "min", "minute"): 60,
    ("s", "sec", "second"): 1,
}
_NUMBER = r"([0-9]{1,18}(?:\.[0-9]+)?|\.[0-9]+)\s*"


def parse_size(text: str) -> int:
    """A bare number is refused, but for 0: `--max-size 50` was not meant to empty the store."""
    match = re.fullmatch(rf"{_NUMBER}(?:([kmgtp])(i?)b?|(b))?", text.strip().lower())
    if not match or not (match[2] or match[4] or float(match[1]) == 0):
        raise ValueError(f"{text!r} is not a size, such as 50GB or 1.5 TiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _BYTES[match[2] or ""])


def parse_age(text: str) -> float:
    """`M` is refused, since it may mean months, and taking it for minutes would empty the store."""
    units = {name + s: n for names, n in _SECONDS.items() for name in names for s in ("", "s")}
    del units["ms"]
    parts = re.findall(rf"{_NUMBER}([A-Za-z]+)\s*", text)
    is_whole = re.fullmatch(rf"(?:{_NUMBER}[A-Za-z]+\s*)+", text.strip())
    if text.strip() == "0":
        return 0.0
    if not is_whole or any(unit == "M" or unit.lower() not in units for _, unit in parts):
        raise ValueError(f"{text!r} is not an age, such as 30d, 12 hours or 90min")
    return sum(float(count) * units[unit.lower()] for count, unit in parts)


def age(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
