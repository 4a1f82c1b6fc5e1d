"""What a run is of, as people would say it; and which snapshots are releases of one thing."""

import contextlib
import re
from collections.abc import Mapping

from blake3 import blake3

from warmstart.identity.key import without_hash
from warmstart.snapshot.manifest import Manifest

# Snapshots that differ in one of these serve side by side, so neither replaces the other.
_SIDE_BY_SIDE = "cpu", "threads", "gpu", "accelerator", "member", "key:", "user", "trust"
# A stored manifest may have this in place of a value on which its programs did not agree.
_SEVERAL = "(several)"
_declarations_in = re.compile(
    r"^[ \t]*(?:(?:async def|def|class) +(\w+)|(?:from +([\w.]+) +)?import +([\w., ]+))",
    re.MULTILINE,
).findall


def subject(factors: Mapping[str, str]) -> str:
    """Such as `vllm serve Qwen/Qwen3-0.6B`, or `python train.py`. The factors are a program's."""
    name = factors.get("program") or without_hash(factors.get("command", ""))
    return f"{name} {factors.get('option:--model', '')}".strip()


def outline_of(script: str) -> str:
    """One of 256 bits for each name that it defines or imports. An edit keeps most of them, and no
    name can be told from its bit.
    """
    declared = " ".join(part for each in _declarations_in(script) for part in each)
    names = set(declared.replace(",", " ").split()) - {"as"}
    hashes = {blake3(ascii(name).encode()).digest(1)[0] for name in names}
    return f"{sum(1 << each for each in hashes):x}" if hashes else ""


def are_one_series(first: Manifest, second: Manifest) -> bool:
    """Whether they are releases of one program, whatever their options, edits and packages.

    The images of two services often have their scripts at one path. So those must also be alike.
    """
    if _series(first) != _series(second):
        return False
    ours, theirs = _outline(first), _outline(second)
    return 2 * (ours & theirs).bit_count() > (ours | theirs).bit_count() or ours == theirs


def _outline(manifest: Manifest) -> int:
    bits = 0
    for factors in manifest.programs.values():
        with contextlib.suppress(ValueError):
            bits |= int(factors.get("outline", "0"), 16)
    return bits


def _series(manifest: Manifest) -> tuple[object, ...]:
    services = {factors.get("service") for factors in manifest.programs.values()}
    return (
        manifest.key if _SEVERAL in services else frozenset(services),
        frozenset(map(subject, manifest.programs.values() or [manifest.factors])),
        frozenset(name for name, _ in manifest.models),
        frozenset(each for each in manifest.factors.items() if each[0].startswith(_SIDE_BY_SIDE)),
        manifest.signer,
    )
