"""Gives Ray's workers what `warmstart.activate` gives. It needs the extra `ray`.

Ray has room for one setup hook, and fails if it is given two. So that is left to the user and to
libraries, and a worker gets here by `warmstart.pth`, which Python reads as it starts.
"""

import contextlib
import importlib.util
import json
import os
import site
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from typing import Any

__all__ = ["runtime_env"]

_OPTIONS = "WARMSTART_WORKER_OPTIONS"
# What Ray makes of `worker_process_setup_hook`. That field works only for a whole job.
_HOOK = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"


def runtime_env(**arguments: Any) -> dict[str, dict[str, str]]:
    """For `ray.init`, an actor, a task or a Serve deployment. It takes `activate`'s arguments."""
    from warmstart.activation import as_options

    options = json.dumps(as_options(arguments)).replace("$", r"\u0024")  # Ray expands variables
    folders = *site.getsitepackages(), site.getusersitepackages()
    # A copy that is only on PYTHONPATH has no such file, and so does take the hook.
    is_installed = any(os.path.exists(f"{folder}/warmstart.pth") for folder in folders)
    hook = {} if is_installed else {_HOOK: f"{__name__}._set_up"}
    return {"env_vars": {**hook, _OPTIONS: options}}


def _set_up() -> None:
    """A job's driver has the variable too, as do a worker's children."""
    is_worker = any(word.startswith("--raylet-name") for word in sys.orig_argv)
    if not is_worker or any(isinstance(each, _FirstFramework) for each in sys.meta_path):
        return
    from warmstart.probe.startup import FRAMEWORKS

    if any(name in sys.modules for name in FRAMEWORKS):
        _activate()
    else:
        sys.meta_path.insert(0, _FirstFramework(FRAMEWORKS))


def _activate() -> None:
    from warmstart.activation.attachment import Attachment, is_supervised

    if not is_supervised():
        Attachment([*json.loads(os.environ[_OPTIONS]), "--lasting"], [])


class _FirstFramework:
    """Most workers never compile. And one that does has its GPUs only once it has its task."""

    def __init__(self, frameworks: Sequence[str]) -> None:
        self._frameworks = frameworks

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name not in self._frameworks or self not in sys.meta_path:
            return None
        sys.meta_path.remove(self)
        with contextlib.ExitStack() as undo:
            undo.callback(sys.meta_path.insert, 0, self)  # a strict worker must fail each time
            _activate()
            undo.pop_all()
        return importlib.util.find_spec(name)
