"""Gives Ray's workers what `warmstart.activate` gives. It needs the extra `ray`."""

import contextlib
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from typing import Any

from warmstart.activation import Activation, as_options, is_supervised
from warmstart.probe.startup import FRAMEWORKS

__all__ = ["runtime_env"]

_OPTIONS = "WARMSTART_WORKER_OPTIONS"
# What Ray makes of `worker_process_setup_hook`. That field works only for a whole job.
_HOOK = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"


def runtime_env(**arguments: Any) -> dict[str, dict[str, str]]:
    """For `ray.init`, an actor, a task or a Serve deployment. It takes `activate`'s arguments."""
    options = json.dumps(as_options(arguments)).replace("$", r"\u0024")  # Ray expands variables
    return {"env_vars": {_HOOK: f"{__name__}._set_up", _OPTIONS: options}}


def _set_up() -> None:
    if any(name in sys.modules for name in FRAMEWORKS):
        _activate()
    else:
        sys.meta_path.insert(0, _FirstFramework())


def _activate() -> None:
    if not is_supervised():
        Activation([*json.loads(os.environ[_OPTIONS]), "--worker"], [])


class _FirstFramework:
    """Most workers never compile. And one that does has its GPUs only once it has its task."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name not in FRAMEWORKS or self not in sys.meta_path:
            return None
        sys.meta_path.remove(self)
        with contextlib.ExitStack() as undo:
            undo.callback(sys.meta_path.insert, 0, self)  # a strict worker must fail each time
            _activate()
            undo.pop_all()
        return importlib.util.find_spec(name)
