"""Why one key is not another."""

from collections.abc import Collection, Mapping

import msgspec

from warmstart.identity.interpreter import is_bytecode
from warmstart.identity.key import conceal, hash_of, without_hash
from warmstart.snapshot.catalogue import Listed, catalogue, manifests
from warmstart.store.bounded import Bounded

# What runs, as opposed to how. A snapshot of another program or model is far, however few differ.
_SUBJECT = ("command", "option:--model")
_SUBJECT_WEIGHT = 10


class Difference(msgspec.Struct, frozen=True):
    factor: str
    was: str | None
    now: str | None

    def __str__(self) -> str:
        kind, _, name = self.factor.partition(":")
        label = name if kind in ("option", "package", "env") else self.factor.replace(":", " ", 1)
        if self.was and self.now and _shown(self.was) == _shown(self.now):
            return f"{label} changed"
        return f"{label} {_shown(self.was)} → {_shown(self.now)}"


class Nearest(msgspec.Struct, frozen=True):
    listed: Listed
    differences: list[Difference]

    @property
    def distance(self) -> int:
        return sum(_SUBJECT_WEIGHT if d.factor in _SUBJECT else 1 for d in self.differences)


def differences(was: Mapping[str, str], now: Mapping[str, str]) -> list[Difference]:
    unequal = {name for name, _ in was.items() ^ now.items()}
    was, now = (conceal({n: each[n] for n in unequal & each.keys()}) for each in (was, now))
    both = was.keys() & now.keys()
    names = unequal - {name for name in both if hash_of(was[name]) == hash_of(now[name])}
    ordered = sorted(names, key=lambda name: (name.startswith("package:"), name))
    return [Difference(name, was.get(name), now.get(name)) for name in ordered]


def nearest(
    store: Bounded, factors: Mapping[str, str], trusted: Collection[str], among: int
) -> Nearest | None:
    """Of the `among` keys that were used last, the one with the fewest other factors."""
    latest: dict[str, Listed] = {}
    for each in catalogue(store):
        latest.setdefault(each.key, each)
    listed = list(latest.values())[:among]
    found = [
        Nearest(each, changes)
        for each, manifest in zip(listed, manifests(store, listed, trusted), strict=True)
        if manifest
        and not is_bytecode(manifest.factors)
        and (changes := differences(manifest.factors, factors))
    ]
    return min(found, key=lambda each: each.distance, default=None)


def _shown(value: str | None) -> str:
    if value is None:
        return "(none)"
    return "(a hash)" if value.startswith("#") else without_hash(value) or "(empty)"
