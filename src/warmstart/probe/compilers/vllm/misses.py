"""Says why vLLM did not load its artifact: the load's error, or what moved in its key."""

from __future__ import annotations

import contextlib
import hashlib
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...secrets import may_show

_RECORD = "warmstart-key-inputs.json"
_LONGEST_SHOWN = 40
_MOST_NAMED = 4

_inputs: dict[str, str] = {}


def note(prefix: str, factors: Mapping[str, object]) -> None:
    """vLLM keeps only a hash of these."""
    for name, value in factors.items():
        text = str(value)
        if len(text) > _LONGEST_SHOWN or not may_show(name, text):
            text = "#" + hashlib.sha256(ascii(text).encode()).hexdigest()[:8]
        _inputs[prefix + name] = text


def record(folder: str) -> None:
    """Beside the artifact that is about to be built."""
    with contextlib.suppress(OSError):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, _RECORD).write_text(json.dumps(_inputs))


@contextlib.contextmanager
def load_errors() -> Iterator[list[str]]:
    """vLLM's loader swallows them, and only logs the reason."""
    reasons: list[str] = []

    def listen(entry: logging.LogRecord) -> bool:
        _, found, reason = entry.getMessage().partition(", reason: ")
        reasons.extend([reason.partition("\n")[0][:200]] if found else [])
        return True

    logger = logging.getLogger("vllm.compilation.decorators")
    logger.addFilter(listen)
    try:
        yield reasons
    finally:
        logger.removeFilter(listen)


def moved_inputs(artifact: str) -> str | None:
    """Against the nearest artifact of this rank: `<root>/<vLLM's key>/<rank>/model`."""
    rank = Path(artifact).parent
    candidates = []
    for path in rank.parent.parent.glob(f"*/{rank.name}/{_RECORD}"):
        with contextlib.suppress(OSError, ValueError):
            old = json.loads(path.read_text())
            names = sorted(
                name for name in old.keys() & _inputs.keys() if old[name] != _inputs[name]
            )
            candidates.append([f"{name} {old[name]} → {_inputs[name]}" for name in names])
    return "; ".join(min(candidates, key=len, default=[])[:_MOST_NAMED]) or None
