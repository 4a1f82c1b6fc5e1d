"""Reads vLLM's options as vLLM does, from the command line and from a `--config` file."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from warmstart.engines.generic import is_option
from warmstart.identity.key import file_fingerprint

# By long name. The model is `--model`, however it was given.
Options = dict[str, list[str]]

_SHORT = {
    "-ac": "--attention-config",
    "-cc": "--compilation-config",
    "-dp": "--data-parallel-size",
    "-dpa": "--data-parallel-address",
    "-dpb": "--data-parallel-backend",
    "-dpl": "--data-parallel-size-local",
    "-dpn": "--data-parallel-rank",
    "-dpp": "--data-parallel-rpc-port",
    "-dpr": "--data-parallel-start-rank",
    "-ep": "--enable-expert-parallel",
    "-n": "--nnodes",
    "-O": "--optimization-level",
    "-pp": "--pipeline-parallel-size",
    "-q": "--quantization",
    "-r": "--node-rank",
    "-sc": "--speculative-config",
    "-tp": "--tensor-parallel-size",
}
# These take one value, so a word after it is the model: `vllm serve --port 8001 MODEL`.
_ONE_VALUE = {"--host", "--port", "--uds", "--config", "--gpu-memory-utilization", "--download-dir"}


def parse(words: Sequence[str]) -> Options:
    options = _parse_words(words)
    if path := next(iter(options.pop("--config", [])), None):
        options = _merge(_read_config(path), options)
    return options


def as_object(values: list[str]) -> dict[str, Any] | None:
    """The value of an option that was given a JSON object."""
    try:
        value = json.loads(values[0]) if len(values) == 1 else None
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _parse_words(words: Sequence[str]) -> Options:
    options: Options = {}
    name = "--model"
    for word in words:
        if not is_option(word):
            if name in _ONE_VALUE and options[name]:
                name = "--model"
            options.setdefault(name, []).append(word)
            continue
        name, equals, value = re.sub(r"^-O(?=[0-9])", "-O=", word).partition("=")
        head, dot, field = name.partition(".")
        name = _SHORT.get(head, head.replace("_", "-")) + dot + field
        earlier = options.get(name, []) if name.endswith("+") else []  # `+` appends to a list
        options = _merge(options, {name: earlier + [value] * bool(equals)})
        name = "--model" if equals else name
    return options


def _merge(earlier: Options, later: Options) -> Options:
    """The last mention wins, also between `--x` and `--no-x`."""
    undone = {name.replace("--no-", "--", 1) for name in later}
    return {n: v for n, v in earlier.items() if n.replace("--no-", "--", 1) not in undone} | later


def _read_config(path: str) -> Options:
    if not os.path.isfile(path):
        return {"--config": [path]}  # vLLM will say what is wrong
    import yaml

    try:
        config = yaml.safe_load(Path(path).read_bytes())
    except (OSError, ValueError, yaml.YAMLError):
        config = None
    if not isinstance(config, dict):
        return {"--config": [file_fingerprint(Path(path))]}
    words = []
    for name, value in config.items():
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        elif isinstance(value, list):
            words += [f"--{name}", *map(str, value)] if value else []
        else:
            text = json.dumps(value, default=str) if isinstance(value, dict) else value
            words.append(f"--{name}={text}")
    return _parse_words(words)
