"""Downloads one commit of a model, and touches no reference. It runs in the command's Python.

It reads the arguments of `download` as JSON, and prints the commit or the reason that it failed.
"""

import contextlib
import importlib
import json
import os
import re
import sys
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# Of the same weights in several of these formats, the first is the one that gets loaded.
LOADED = (".safetensors", ".bin", ".pt", ".pth", ".gguf")
EXPORTED = (".onnx", ".onnx_data", ".h5", ".msgpack", ".ot", ".tflite", ".mlmodel", ".ckpt")
SHARD = re.compile(r"-(\d+)-of-(\d+)(?=\.[^/]*$)")
_is_for_others = re.compile(r"(?:onnx|openvino|coreml|original|metal|runs|checkpoint-\d+)/").match
_is_training_state = re.compile(r"(?:optimizer|scheduler|rng_state|training_args)\b").match
_is_whole_model = re.compile(r"(?:pytorch_)?model\b|consolidated\b|.*\.gguf$").match
_AT_ONCE = 8  # as `snapshot_download` has it


def format_of(name: str) -> "str | None":
    """Of a file of weights, or of the index of their shards."""
    ending = os.path.splitext(re.sub(r"\.index(\.\w+)?\.json$", "", name))[1]
    return ending if ending in LOADED else None


def wanted(files: "list[str]", weights: bool, held: "Collection[str]" = ()) -> "list[str]":
    """A guess at what a command will load: all but second copies of the weights.

    Those that are `held` whole get no rival, which an engine that is using them might prefer.
    """
    own = [name for name in files if not _is_for_others(name)]
    if weights and not any(map(format_of, own)):
        return files
    formats: dict[tuple[str, str], list[str]] = {}
    for name in own:
        if ending := format_of(name):
            formats.setdefault(part_of(name), []).append(ending)

    def is_wanted(name: str) -> bool:
        if name.endswith(".json") or not (ending := format_of(name)):
            return not name.endswith(EXPORTED)
        is_first = ending == min(formats[part_of(name)], key=LOADED.index)
        return weights and is_first and not _is_training_state(os.path.basename(name))

    settled = {part_of(name) for name in held if format_of(name)}
    return [n for n in own if is_wanted(n) and not (format_of(n) and part_of(n) in settled)]


def part_of(name: str) -> "tuple[str, str]":
    """The same for all shards and formats of some weights. A model's heads each have their own."""
    folder, file = os.path.split(SHARD.sub("", name))
    return folder, "" if _is_whole_model(file) else file.partition(".")[0]


def download(model: "dict[str, Any]", held: "dict[str, list[str]]") -> str:
    hub, name, cache = importlib.import_module("huggingface_hub"), model["name"], model["folder"]
    commit: str = model["commit"] or hub.model_info(name, revision=model["revision"]).sha
    where = {"revision": commit, "cache_dir": cache or None}
    files = model["files"] or wanted(
        hub.list_repo_files(name, revision=commit), model["weights"], held.get(commit, ())
    )
    indexes = {file for file in files if file.endswith(".json") and format_of(file)}

    def fetch(file: str) -> None:
        folder = Path(hub.hf_hub_download(name, file, **where)).parents[file.count("/")]
        if folder.name != commit:  # the client has taken the commit for a branch that leads there
            (folder.parent.parent / "refs" / commit).unlink(missing_ok=True)
            raise ValueError(f"the hub sent commit {folder.name} in place of {commit}")

    def miss(file: str) -> None:
        """The client notes the hub's answer, and can then give it offline."""
        with contextlib.suppress(hub.utils.EntryNotFoundError):
            fetch(file)

    # Not `snapshot_download`: once that has saved the list of files, the client (2.8) takes a copy
    # that lacks any of them for broken, also for those who were using it.
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(fetch, (file for file in files if file not in indexes)))
        list(pool.map(fetch, indexes))  # a loader that finds one expects all of its shards
        list(pool.map(miss, model["absent"]))
    if model["listed"]:
        hub.snapshot_download(name, allow_patterns=[], **where)
    return commit


if __name__ == "__main__":
    try:
        print(download(*json.load(sys.stdin)))
    except Exception as error:
        # The client tells a refusal as a file that is not in its cache.
        reason = error.__cause__ if isinstance(error, FileNotFoundError) else None
        print(f"{type(reason or error).__name__}: {str(reason or error).strip()}".splitlines()[0])
        sys.exit(1)
