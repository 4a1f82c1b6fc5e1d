"""The model hub's cache on this host: what is in it, filling it, and staying away from the hub."""

import json
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from warmstart.engines.command import Model
from warmstart.errors import WarmstartError

OFFLINE = dict.fromkeys(
    (
        *("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_DATASETS_OFFLINE"),
        *("HF_HUB_DISABLE_TELEMETRY", "VLLM_NO_USAGE_STATS", "DO_NOT_TRACK"),
        "FLASHINFER_NO_DOWNLOAD",
    ),
    "1",
) | {"RAY_USAGE_STATS_ENABLED": "0"}

_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".gguf")


def is_on_hub(name: str) -> bool:
    return bool(re.fullmatch(r"(?:\w[\w.-]*/)?\w[\w.-]*", name)) and not os.path.exists(name)


def home(environ: Mapping[str, str]) -> Path:
    user = environ.get("XDG_CACHE_HOME") or f"{environ.get('HOME', '~')}/.cache"
    return Path(os.path.expanduser(environ.get("HF_HOME") or f"{user}/huggingface"))


def is_here(model: Model, environ: Mapping[str, str]) -> bool:
    """From the cache's documented layout, since starting the hub's client costs a second."""
    cache = model.folder or environ.get("HF_HUB_CACHE") or environ.get("HUGGINGFACE_HUB_CACHE")
    repo = Path(os.path.expanduser(cache or home(environ) / "hub"))
    repo /= f"models--{model.name.replace('/', '--')}"
    try:
        ref = repo / "refs" / model.revision
        folder = repo / "snapshots" / (ref.read_text().strip() if ref.is_file() else model.revision)
        files = {file.name for file in folder.iterdir() if file.exists()}
        if not model.weights:
            return bool(files)
        if "model_index.json" in files:  # a diffusion pipeline, with a folder for each model
            files |= {file.name for file in folder.glob("*/*") if file.exists()}
        if (index := folder / "model.safetensors.index.json").exists():
            return set(json.loads(index.read_bytes())["weight_map"].values()) <= files
    except (OSError, ValueError, KeyError):
        return False
    return any(name.endswith(_WEIGHTS) for name in files)


def download(model: Model, python: str, environ: Mapping[str, str]) -> None:
    """With the command's own client, and so with its token, mirror and cache."""
    program = Path(__file__).with_name("hub_download.py").read_text()
    words = model.name, model.revision, "weights" * model.weights, model.folder
    done = subprocess.run(
        [python, "-c", program, *words],
        env=environ,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode:
        reason = (done.stdout.strip().splitlines() or [f"status {done.returncode}"])[-1]
        raise WarmstartError(f"cannot download {model.name} ({reason})")
