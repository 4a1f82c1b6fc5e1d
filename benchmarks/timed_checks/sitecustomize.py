"""Adds a line to $TIMED_CHECKS for each check against stale code: its name, and its CPU seconds."""

import contextlib
import functools
import os
import sys
import time

CHECKS = {
    "sources.originals": ["note"],
    "sources.patches": ["Patches.add_to", "Patches.read_ahead"],
    "compilers.vllm.layers": ["_digest_of", "edits_to"],
    "compilers.triton.keys": ["source_digest"],
}
within = []


def timed(check):
    @functools.wraps(check)
    def run(*args):
        within.append(time.thread_time())
        try:
            return check(*args)
        finally:
            seconds = time.thread_time() - within.pop()
            if not within:
                with open(os.environ["TIMED_CHECKS"], "a") as log:
                    print(check.__name__, seconds, file=log)

    return run


def install(_):
    for module, names in CHECKS.items():
        for name in names:
            *path, last = name.split(".")
            owner = functools.reduce(getattr, path, sys.modules[f"_warmstart_probe.{module}"])
            setattr(owner, last, timed(getattr(owner, last)))


with contextlib.suppress(ImportError):  # in the supervisor
    from _warmstart_probe.imports import after_import

    after_import("vllm.version", install)
