"""Tells the supervisor which files of which models a program uses, and keeps it on their commits.

Offline, the client (0.36 to 2.8) takes a branch's commit from `refs/` in its cache. Any online
user of that cache moves the reference, and does so before the files arrive. So where the supervisor
names a commit, every function that would read a reference is given that instead.
"""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from .. import messages, supervisor
from ..hooks import Call, Kind, declared, hook
from ..imports import after_import

_CONSTANTS = "huggingface_hub.constants"
_WHICH = "repo_id, repo_type, revision, cache_dir"
_OPTIONS = f"""{_WHICH}, local_dir, library_name, library_version, user_agent, etag_timeout,
    force_download, token, local_files_only, headers, endpoint, tqdm_class, dry_run, proxies,
    resume_download, local_dir_use_symlinks"""
_RESOLVE = f"resolve_revision(self, {_WHICH}, local_files_only, token) -> ResolvedRevision"
_in_cache = re.compile(r".*/models--[^/]+/snapshots/([0-9a-f]{40,64})(?:/(.+))?").fullmatch


class _Request(NamedTuple):
    run: str | None  # since a process may call `activate` again
    what: str
    revision: str
    folder: str
    endpoint: str

    @classmethod
    def of(
        cls, call: Call, repo_id: Any, repo_type: Any, revision: Any, cache_dir: Any
    ) -> _Request | None:
        if repo_type not in (None, "model"):
            return None
        constants, given = sys.modules[_CONSTANTS], call.arguments
        folder = os.path.abspath(os.path.expanduser(cache_dir or constants.HF_HUB_CACHE))
        endpoint = given.get("endpoint") or getattr(given.get("self"), "endpoint", None)
        what, revision = str(repo_id), str(revision or "main")
        return cls(supervisor.scratch(), what, revision, folder, endpoint or constants.ENDPOINT)

    def send(self, call: Call) -> Any:
        return call(revision=commit) if (commit := _commit_for(self)) else call()

    def note(self, path: object, kind: str = "file", files: Iterable[str] = ()) -> None:
        if isinstance(path, str) and (found := _in_cache(path)):
            _tell_use(self, found[1], kind, *filter(None, [found[2], *files]))


@functools.cache
def _commit_for(request: _Request) -> str | None:
    reply = supervisor.tell(messages.AskCommit(request.what, request.revision, request.folder))
    if reply is False:  # the supervisor has said why, and transformers would swallow an exception
        os._exit(supervisor.FAILED)
    return reply or None


@functools.cache
def _tell_use(request: _Request, commit: str, kind: str, *files: str) -> None:
    _, model, revision, folder, endpoint = request
    supervisor.tell(messages.ModelUsed(model, revision, folder, endpoint, commit, kind, files))


@hook(
    Kind.REPAIR,
    "huggingface_hub.file_download",
    f"hf_hub_download({_OPTIONS}, filename, subfolder, force_filename) -> str | DryRunFileInfo",
)
def _download_file(
    call: Call, repo_id: Any, repo_type: Any, revision: Any, cache_dir: Any, local_dir: Any
) -> Any:
    if local_dir or not (request := _Request.of(call, repo_id, repo_type, revision, cache_dir)):
        return call()
    request.note(path := request.send(call))
    return path


@hook(
    Kind.REPAIR,
    "huggingface_hub.file_download",
    f"try_to_load_from_cache({_WHICH}, filename) -> str | object | None",
)
def _look_in_cache(call: Call, repo_id: Any, repo_type: Any, revision: Any, cache_dir: Any) -> Any:
    """vLLM also asks this of a local folder that lacks the file."""
    request = _Request.of(call, repo_id, repo_type, revision, cache_dir)
    if not request or os.path.isdir(request.what):
        return call()
    request.note(path := request.send(call))
    return path


@hook(
    Kind.REPAIR,
    "huggingface_hub._snapshot_download",
    f"snapshot_download({_OPTIONS}, allow_patterns, ignore_patterns, max_workers) -> str | list",
)
def _download_folder(
    call: Call, repo_id: Any, repo_type: Any, revision: Any, cache_dir: Any, local_dir: Any
) -> Any:
    """With `local_files_only` it only looks for the folder, as transformers does for any tokenizer.
    Otherwise the client insists on each file that matches, even offline.
    """
    if local_dir or not (request := _Request.of(call, repo_id, repo_type, revision, cache_dir)):
        return call()
    folder, files = request.send(call), []
    if isinstance(folder, str) and not call.argument("local_files_only"):
        paths = (os.path.join(parent, n) for parent, _, names in os.walk(folder) for n in names)
        files = sys.modules["huggingface_hub.utils"].filter_repo_objects(
            sorted(os.path.relpath(path, folder) for path in paths),
            allow_patterns=call.argument("allow_patterns"),
            ignore_patterns=call.argument("ignore_patterns"),
        )
    request.note(folder, "folder", files)
    return folder


@hook(
    Kind.REPAIR,
    "huggingface_hub._snapshot_download",
    f"get_cached_repo_tree({_WHICH}, local_dir) -> list",
    since="1.33",
)
def _list_files(
    call: Call, repo_id: Any, repo_type: Any, revision: Any, cache_dir: Any, local_dir: Any
) -> Any:
    if local_dir or not (request := _Request.of(call, repo_id, repo_type, revision, cache_dir)):
        return call()
    files = request.send(call)
    _tell_use(request, "", "list")
    return files


@hook(Kind.REPAIR, "huggingface_hub.hf_api", f"HfApi.{_RESOLVE}", since="1.33")
@hook(Kind.REPAIR, "huggingface_hub.hf_api", _RESOLVE, since="1.33")
def _resolve(call: Call, repo_id: Any, repo_type: Any, revision: Any, cache_dir: Any) -> Any:
    if not (request := _Request.of(call, repo_id, repo_type, revision, cache_dir)):
        return call()
    found = request.send(call)
    if _commit_for(request):  # it must still read as the branch, for which other models are asked
        by_commit, found = found, str.__new__(type(found), request.revision)
        vars(found).update(vars(by_commit), initial=getattr(revision, "initial", revision))
    _tell_use(request, found.resolved, "commit")
    return found


def _tell_variables(_: object) -> None:
    """The client reads them once, here. Until then a script may yet name another hub."""
    supervisor.tell(messages.HubImported(dict(os.environ)))


after_import(_CONSTANTS, _tell_variables)


def rebind() -> None:
    """Modules that were imported before `activate` hold the functions as they were."""
    hooked: list[Any] = [
        getattr(sys.modules.get(each.module), each.targets[0].name, None)
        for each in declared
        if each.framework == "huggingface_hub"
    ]
    by_original = {id(each.__wrapped__): each for each in hooked if hasattr(each, "__wrapped__")}
    for module in list(sys.modules.values()):
        names = object.__getattribute__(module, "__dict__") if isinstance(module, type(sys)) else {}
        for name, value in list(names.items()):
            if id(value) in by_original:
                names[name] = by_original[id(value)]
