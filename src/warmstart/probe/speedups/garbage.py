"""Keeps the cycle collector from what a framework's import makes.

An import makes a million objects that live for ever, and each collection walks them again.
"""

from __future__ import annotations

import _thread
import gc

from ..switches import is_on

_NEVER = 2**31 - 1
# New objects, below which the next collection is too cheap to be worth sparing.
_MANY = 50_000

is_api_server = False  # of `vllm serve`, which never holds a model
own_threads = 0  # how many of the running threads are the probe's


def freeze() -> None:
    """For a process of `vllm serve` that has no model. vLLM freezes its heap once it is ready,
    but until then each of its full collections would walk all that was imported.
    """
    if is_on("gc-freeze"):
        gc.freeze()


def _is_only_thread() -> bool:
    return _thread._count() <= own_threads


class Pause:
    """It lasts for one import, and leaves alone whatever the program sets meanwhile.

    The program's own garbage may hold files. So the young part of it is collected first, and there
    is no pause while another thread could be making more.
    """

    def __enter__(self) -> None:
        self._threshold = gc.get_threshold()[0]
        if is_on("gc-pause") and gc.isenabled() and self._threshold and _is_only_thread():
            gc.collect(1)
            gc.set_threshold(_NEVER)

    def __exit__(self, *_: object) -> None:
        if self._threshold == _NEVER or gc.get_threshold()[0] != _NEVER:
            return
        if is_api_server and gc.get_count()[0] > _MANY:
            freeze()
        if gc.get_count()[0] > _MANY and not gc.get_freeze_count():
            gc.freeze()  # these two move everything to the oldest generation, without a walk
            gc.unfreeze()
        gc.set_threshold(self._threshold)
