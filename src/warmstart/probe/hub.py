"""Notes which models a program asks the hub for, so that `pull` can fetch them without it."""

from __future__ import annotations

import functools
from typing import Any

from . import supervisor
from .patches import Original, wraps


@wraps("huggingface_hub.file_download", "hf_hub_download", optional=True)
@wraps("huggingface_hub._snapshot_download", "snapshot_download", optional=True)
def _note_model(original: Original, *args: Any, **kwargs: Any) -> Any:
    repo = args[0] if args else kwargs.get("repo_id")
    if kwargs.get("repo_type") in (None, "model") and not kwargs.get("local_dir"):
        _tell_once(
            str(repo), str(kwargs.get("revision") or "main"), str(kwargs.get("cache_dir") or "")
        )
    return original(*args, **kwargs)


@functools.cache
def _tell_once(repo: str, revision: str, folder: str) -> None:
    supervisor.tell("model", what=repo, revision=revision, folder=folder)
