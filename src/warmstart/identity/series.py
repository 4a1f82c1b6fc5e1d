"""What a run is of, as people would say it; and which snapshots are releases of one thing."""

from collections.abc import Mapping

from warmstart.identity.key import without_hash
from warmstart.snapshot.manifest import Manifest

# Snapshots that differ in one of these serve side by side, so neither replaces the other.
_SIDE_BY_SIDE = "cpu", "threads", "gpu", "accelerator", "member", "key:", "user", "trust"
# A stored manifest may have this in place of a value on which its programs did not agree.
_SEVERAL = "(several)"


def subject(factors: Mapping[str, str]) -> str:
    """Such as `vllm serve Qwen/Qwen3-0.6B`, or `python train.py`. The factors are a program's."""
    name = factors.get("program") or without_hash(factors.get("command", ""))
    return f"{name} {factors.get('option:--model', '')}".strip()


def series(manifest: Manifest) -> tuple[object, ...]:
    """The same for all releases of a program, whatever their options, scripts and packages."""
    services = {factors.get("service") for factors in manifest.programs.values()}
    return (
        manifest.key if _SEVERAL in services else frozenset(services),
        frozenset(map(subject, manifest.programs.values() or [manifest.factors])),
        frozenset(name for name, _ in manifest.models),
        frozenset(each for each in manifest.factors.items() if each[0].startswith(_SIDE_BY_SIDE)),
        manifest.signer,
    )
