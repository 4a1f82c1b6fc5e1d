"""Spares a framework's import the cycle collector, which takes an eighth of its time.

An import makes a million objects that live for ever, and each collection walks them again.
"""

from __future__ import annotations

import gc

# Their modules take seconds to import.
HEAVY = ("torch", "vllm", "jax")

_NEVER = 2**31 - 1
# New objects, below which the next collection is too cheap to be worth sparing.
_MANY = 50_000


def pause_for(module: str) -> _Pause | None:
    return _Pause() if module.partition(".")[0] in HEAVY and not _is_paused() else None


def _is_paused() -> bool:
    return gc.get_threshold()[0] == _NEVER


class _Pause:
    """It lasts for one import, and leaves alone whatever the program sets meanwhile."""

    def __enter__(self) -> None:
        self._threshold = gc.get_threshold()[0]
        gc.set_threshold(_NEVER)

    def __exit__(self, *_: object) -> None:
        if self._threshold == _NEVER or not _is_paused():
            return
        if gc.get_count()[0] > _MANY and not gc.get_freeze_count():
            gc.freeze()  # these two move everything to the oldest generation, without a walk
            gc.unfreeze()
        gc.set_threshold(self._threshold)
