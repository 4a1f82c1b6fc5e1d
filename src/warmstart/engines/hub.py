"""The model hub's cache on this host: what is in it, filling it, and staying away from the hub."""

import contextlib
import json
import os
import subprocess
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from warmstart.engines.command import Model
from warmstart.engines.hub_download import LOADED, SHARD, format_of, part_of
from warmstart.errors import WarmstartError
from warmstart.snapshot.checkouts import is_commit, is_model_name, stays_inside

OFFLINE = dict.fromkeys(
    (
        *("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_DATASETS_OFFLINE"),
        *("HF_HUB_DISABLE_TELEMETRY", "VLLM_NO_USAGE_STATS", "DO_NOT_TRACK"),
        "FLASHINFER_NO_DOWNLOAD",
    ),
    "1",
) | {"RAY_USAGE_STATS_ENABLED": "0"}


def is_on_hub(name: str) -> bool:
    return bool(is_model_name(name)) and not os.path.exists(name)


def is_offline(environ: Mapping[str, str]) -> bool:
    value = environ.get("HF_HUB_OFFLINE") or environ.get("TRANSFORMERS_OFFLINE", "")
    return value.upper() in ("1", "ON", "YES", "TRUE")


def is_endpoint(url: str, environ: Mapping[str, str]) -> bool:
    """Whether that is the hub to which a client with these variables goes."""
    return url.rstrip("/") == environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")


def home(environ: Mapping[str, str]) -> Path:
    user = environ.get("XDG_CACHE_HOME") or f"{environ.get('HOME', '~')}/.cache"
    return Path(os.path.expanduser(environ.get("HF_HOME") or f"{user}/huggingface"))


def cache(environ: Mapping[str, str]) -> Path:
    named = environ.get("HF_HUB_CACHE") or environ.get("HUGGINGFACE_HUB_CACHE")
    return Path(os.path.expanduser(named or home(environ) / "hub"))


def is_default(folder: str, environ: Mapping[str, str]) -> bool:
    return os.path.realpath(folder) == os.path.realpath(cache(environ))


def repository(model: Model, environ: Mapping[str, str]) -> Path:
    """All here goes by the cache's documented layout, as starting the client costs a second."""
    folder = Path(os.path.expanduser(model.folder)) if model.folder else cache(environ)
    return folder / f"models--{model.name.replace('/', '--')}"


def files_in(folder: Path) -> set[str]:
    """A link whose file is gone does not count."""
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {os.path.relpath(path, folder) for path in paths if os.path.exists(path)}


def stock_commit(model: Model, environ: Mapping[str, str]) -> str:
    """The one that the client would take offline. Empty if this host has no file of it."""
    repo, commit = repository(model, environ), model.revision
    with contextlib.suppress(OSError, ValueError):
        commit = (repo / "refs" / model.revision).read_text().strip()
    return commit if stays_inside(commit) and files_in(repo / "snapshots" / commit) else ""


def has_any_commit(model: Model, environ: Mapping[str, str]) -> bool:
    return any(repository(model, environ).glob("snapshots/*/*"))


def is_here(model: Model, environ: Mapping[str, str]) -> bool:
    commit = model.commit or stock_commit(model, environ)
    folder = repository(model, environ) / "snapshots" / commit
    if not (commit and (files := files_in(folder))):
        return False
    if model.files or not model.weights:
        return files.issuperset(model.files)
    parts = {""}
    if "model_index.json" in files:  # a diffusion pipeline, with a folder for each model
        parts = {os.path.dirname(name) for name in files if name.endswith("/config.json")}
    with_weights = {os.path.dirname(name) for name in files if format_of(name)}
    return bool(with_weights) and parts <= with_weights and not _missing_shards(folder, files)


def is_fetched(model: Model, environ: Mapping[str, str]) -> bool:
    """Whether the hub has nothing to add. Only of a model with a record can that be known."""
    repo = repository(model, environ)
    notes = [repo / ".no_exist" / model.commit / name for name in model.absent]
    notes += [repo / "trees" / f"{model.commit}.json"] * model.listed
    return bool(model.files) and is_here(model, environ) and all(map(os.path.exists, notes))


def download(model: Model, python: str, environ: Mapping[str, str]) -> str:
    """With the command's own client, and so with its token, mirror and cache. Gives the commit."""
    present = model.commit or stock_commit(model, environ)
    snapshots = repository(model, environ) / "snapshots"
    held = {present: [*files_in(snapshots / present)]} if is_here(model, environ) else {}
    done = subprocess.run(
        [python, "-c", Path(__file__).with_name("hub_download.py").read_text()],
        env=environ,
        input=json.dumps([msgspec.structs.asdict(model), held]),
        stdout=subprocess.PIPE,
        text=True,
    )
    said = (done.stdout.strip().splitlines() or [f"status {done.returncode}"])[-1]
    if done.returncode or not is_commit(said):
        raise WarmstartError(f"cannot download {model.name} ({said})")
    folder = snapshots / said
    if not model.files and model.weights and (lacks := _missing_shards(folder, files_in(folder))):
        raise WarmstartError(f"cannot download {model.name} (the hub lacks {min(lacks)})")
    return said


def add_reference(model: Model, environ: Mapping[str, str]) -> None:
    """Lead its revision to its commit, unless that leads to files: someone may be using those."""
    if is_commit(model.revision) or stock_commit(model, environ):
        return
    repo = repository(model, environ)
    reference, draft = repo / "refs" / model.revision, repo / f".{os.urandom(8).hex()}.tmp"
    reference.parent.mkdir(parents=True, exist_ok=True)
    draft.write_text(model.commit)
    draft.replace(reference)


def _missing_shards(folder: Path, files: Collection[str]) -> set[str]:
    """Of the format that would be loaded for each part, by the shards' names and their index."""
    weights = {name: LOADED.index(ending) for name in files if (ending := format_of(name))}
    first = {part_of(n): weights[n] for n in sorted(weights, key=lambda n: -weights[n])}
    needed, counts = (
        set[str](),
        Counter(SHARD.sub("", name) for name in weights if SHARD.search(name)),
    )
    for name, rank in weights.items():
        if rank != first[part_of(name)]:
            continue
        if name.endswith(".json"):
            try:
                shards = json.loads((folder / name).read_bytes())["weight_map"].values()
                needed |= {os.path.join(os.path.dirname(name), shard) for shard in shards}
            except (OSError, ValueError, LookupError, TypeError, AttributeError):
                return {f"the shards of {name}"}
        elif (shard := SHARD.search(name)) and counts[whole := SHARD.sub("", name)] < int(shard[2]):
            needed.add(f"some shards of {whole}")
    return needed.difference(files)
