"""Downloads one model. It runs in the command's Python, and prints the reason if it fails."""

import importlib
import re
import sys

# The first of these that a model has at its top level is the one that gets loaded.
LOADED = (".safetensors", ".bin", ".pt", ".pth", ".gguf")
EXPORTED = (".onnx", ".onnx_data", ".h5", ".msgpack", ".ot", ".tflite", ".mlmodel", ".ckpt")
OTHER_RUNTIMES = ("onnx/", "openvino/", "coreml/", "original/", "metal/", "runs/")


def wanted(files: "list[str]", weights: bool) -> "list[str]":
    files = [name for name in files if not name.startswith((".", *OTHER_RUNTIMES))]
    # A diffusion pipeline keeps each of its models in a folder.
    own = files if "model_index.json" in files else [name for name in files if "/" not in name]
    formats = [end for end in LOADED if any(name.endswith(end) for name in own)]
    unwanted = {*LOADED, *EXPORTED} - set(formats[:1] if weights else [])
    return [name for name in files if not name.endswith(tuple(unwanted))]


def main(name: str, revision: str, weights: str, folder: str) -> None:
    try:
        hub = importlib.import_module("huggingface_hub")
        files = wanted(hub.list_repo_files(name, revision=revision), bool(weights))
        patterns = [re.sub(r"[\[*?]", r"[\g<0>]", file) for file in files]
        hub.snapshot_download(
            name, revision=revision, cache_dir=folder or None, allow_patterns=patterns
        )
    except Exception as error:
        print(f"{type(error).__name__}: {error}".splitlines()[0])
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
