"""Notes which models a program asks the hub for, so that `pull` can fetch them without it."""

from __future__ import annotations

import functools
from typing import Any

from .. import supervisor
from ..hooks import Call, Kind, hook

_OPTIONS = """repo_id, repo_type, revision, cache_dir, local_dir, library_name, library_version,
    user_agent, etag_timeout, force_download, token, local_files_only, headers, endpoint,
    tqdm_class, dry_run, proxies, resume_download, local_dir_use_symlinks"""


@hook(
    Kind.SPEEDUP,
    "huggingface_hub.file_download",
    f"hf_hub_download({_OPTIONS}, filename, subfolder, force_filename) -> str | DryRunFileInfo",
)
@hook(
    Kind.SPEEDUP,
    "huggingface_hub._snapshot_download",
    f"snapshot_download({_OPTIONS}, allow_patterns, ignore_patterns, max_workers) -> str | list",
)
def _note_model(
    call: Call, repo_id: Any, repo_type: Any, revision: Any, cache_dir: Any, local_dir: Any
) -> Any:
    if repo_type in (None, "model") and not local_dir:
        _tell_once(str(repo_id), str(revision or "main"), str(cache_dir or ""))
    return call()


@functools.cache
def _tell_once(repo: str, revision: str, folder: str) -> None:
    supervisor.tell("model", what=repo, revision=revision, folder=folder)
