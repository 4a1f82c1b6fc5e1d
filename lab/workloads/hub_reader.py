"""Loads a model through the hub's real client, compiles a toy kernel, and prints the weights.

It goes about it as vLLM does: offline it finds the model's folder, and reads from that. Under the
name `vllm` it takes `serve MODEL`, so warmstart knows its model from outside. With $ACTIVATE, the
options as JSON, it calls `activate` after its imports. It loads once the file $HOLD exists.
"""

import argparse
import contextlib
import ctypes
import json
import os
import sys
import time
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, snapshot_download
from huggingface_hub.errors import EntryNotFoundError

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("words", nargs="+", metavar="[serve] MODEL")
parser.add_argument("--revision")
parser.add_argument("--download-dir")
parser.add_argument("--seed")
args = parser.parse_args()


def read_natively(path):
    """As safetensors does, so that Python knows nothing of it."""
    with open(ctypes.CDLL(None).open(os.fsencode(path), os.O_RDONLY)) as file:
        return file.read()


def load(model):
    if os.path.isdir(model):
        return read_natively(f"{model}/model.safetensors")
    with contextlib.suppress(EntryNotFoundError):
        hf_hub_download(model, "added_tokens.json", revision=args.revision)
    hf_hub_download(model, "config.json", revision=args.revision)
    folder = snapshot_download(
        model,
        revision=args.revision,
        cache_dir=args.download_dir,
        allow_patterns=[] if constants.HF_HUB_OFFLINE else "model.safetensors",
        local_files_only=constants.HF_HUB_OFFLINE,
    )
    return read_natively(f"{folder}/model.safetensors")


def compile_kernel():
    from _warmstart_probe import supervisor

    path = Path(os.environ["TRITON_CACHE_DIR"], "toy", "main")
    if not supervisor.look_up(path.exists, at=path):
        with supervisor.compiling("toy", "kernel main"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("code")


with contextlib.ExitStack() as stack:
    if options := os.environ.get("ACTIVATE"):
        import warmstart

        stack.enter_context(warmstart.activate(**json.loads(options)))
    compile_kernel()
    print("holding" * ("HOLD" in os.environ), end="", file=sys.stderr, flush=True)
    while not os.path.exists(os.environ.get("HOLD", ".")):
        time.sleep(0.02)
    print(json.dumps(load(args.words[-1])))
