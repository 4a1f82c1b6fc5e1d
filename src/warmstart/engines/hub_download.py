"""Downloads one commit of a model, and touches no reference. It runs in the command's Python.

It reads the arguments of `download` as JSON, and prints the commit or the reason that it failed.
With the argument `early` it runs beside a command, and fetches only weights.
"""

import contextlib
import fcntl
import importlib
import json
import os
import re
import sys
import tempfile
import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# Of the same weights in several of these formats, the first is the one that gets loaded.
LOADED = (".safetensors", ".bin", ".pt", ".pth", ".gguf")
EXPORTED = (".onnx", ".onnx_data", ".h5", ".msgpack", ".ot", ".tflite", ".mlmodel", ".ckpt")
# Mistral's models have the same weights in two forms, which are told by how their names begin.
MISTRAL, TRANSFORMERS = "consolidated", "model"
SHARD = re.compile(r"-(\d+)-of-(\d+)(?=\.[^/]*$)")
_is_for_others = re.compile(r"(?:onnx|openvino|coreml|original|metal|runs|checkpoint-\d+)/").match
_is_training_state = re.compile(r"(?:optimizer|scheduler|rng_state|training_args)\b").match
_is_whole_model = re.compile(r"(?:pytorch_)?model\b|consolidated\b|.*\.gguf$").match
_is_draft = re.compile(r"/blobs/\w+\.[0-9a-f]{8}\.incomplete$").search
_AT_ONCE = 8  # as `snapshot_download` has it


def format_of(name: str) -> "str | None":
    """Of a file of weights, or of the index of their shards."""
    ending = os.path.splitext(re.sub(r"\.index(\.\w+)?\.json$", "", name))[1]
    return ending if ending in LOADED else None


def in_form(files: "Collection[str]", form: str) -> "list[str]":
    """Without the other form of the weights, if there are both."""

    def is_in(name: str, form: str) -> bool:
        return name.startswith(form) and format_of(name) == ".safetensors"

    if not (form and any(is_in(name, form) and is_weights(name) for name in files)):
        return list(files)
    return [name for name in files if not is_in(name, TRANSFORMERS if form == MISTRAL else MISTRAL)]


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


def is_weights(name: str) -> bool:
    return name.endswith(LOADED)


def certain(files: "Collection[str]") -> "list[str]":
    """The weights that an engine's default loader takes. None if it has a choice of several."""
    for ending in LOADED[:2]:
        found = [name for name in files if name.endswith(ending) and "/" not in name]
        if found := [name for name in found if not _is_training_state(name)]:
            wholes = {SHARD.sub(r"-of-\2", name) for name in found}
            return sorted(found) if len(wholes) == 1 else []
    return []


def part_of(name: str) -> "tuple[str, str]":
    """The same for all shards and formats of some weights. A model's heads each have their own."""
    folder, file = os.path.split(SHARD.sub("", name))
    return folder, "" if _is_whole_model(file) else file.partition(".")[0]


def download(model: "dict[str, Any]", held: "dict[str, list[str]]") -> str:
    hub, name, cache = importlib.import_module("huggingface_hub"), model["name"], model["folder"]
    commit: str = model["commit"] or hub.model_info(name, revision=model["revision"]).sha
    where = {"revision": commit, "cache_dir": cache or None}
    if not (files := model["files"]):
        listed = in_form(hub.list_repo_files(name, revision=commit), model["form"])
        files = wanted(listed, model["weights"], held.get(commit, ()))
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


def download_early(model: "dict[str, Any]") -> None:
    """From the commit that the command will get, unless the branch moves in these seconds."""
    hub, name = importlib.import_module("huggingface_hub"), model["name"]
    default = importlib.import_module("huggingface_hub.constants").HF_HUB_CACHE
    cache = os.path.expanduser(model["folder"] or default)
    os.makedirs(cache, exist_ok=True)
    # Without these locks the client uses a kind that outlasts a killed process.
    with tempfile.TemporaryFile(dir=cache) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
    info = hub.model_info(name, revision=model["revision"])
    present = [each.rfilename for each in info.siblings]
    files = [file for file in model["files"] if file in present]
    files = files or (certain(in_form(present, model["form"])) if model["weights"] else [])
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for each in files:
            pool.submit(hub.hf_hub_download, name, each, revision=info.sha, cache_dir=cache)


def _end_with_input() -> None:
    """Newer clients download under a name of their own, from which no one would resume."""
    os.read(0, 1)
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if _is_draft(path := os.readlink(f"/proc/self/fd/{descriptor}")):
                os.unlink(path)
    os._exit(1)


if __name__ == "__main__" and sys.argv[1:] == ["early"]:
    with contextlib.suppress(OSError):
        Path("/proc/self/comm").write_text("warmstart-fetch")  # see `process/keeper.py`
    orders = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_input, daemon=True).start()
    download_early(orders)
elif __name__ == "__main__":
    try:
        print(download(*json.load(sys.stdin)))
    except Exception as error:
        # The client tells a refusal as a file that is not in its cache.
        reason = error.__cause__ if isinstance(error, FileNotFoundError) else None
        print(f"{type(reason or error).__name__}: {str(reason or error).strip()}".splitlines()[0])
        sys.exit(1)
