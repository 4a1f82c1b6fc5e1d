"""Reads vLLM's options as vLLM does, from the command line and from a `--config` file."""

import re
from collections.abc import Sequence

from warmstart.engines.generic import is_option
from warmstart.engines.options import Options, merge, read_config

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
    """The model is `--model`, however it was given."""
    options = _parse_words(words)
    if path := next(iter(options.pop("--config", [])), None):
        options = merge(read_config(path, _parse_words, off="--no-{}"), options)
    return options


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
        options = merge(options, {name: earlier + [value] * bool(equals)})
        name = "--model" if equals else name
    return options
