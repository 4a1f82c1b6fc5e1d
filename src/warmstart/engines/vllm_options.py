"""Reads vLLM's options as vLLM does, from the command line and from a `--config` file.

The tests hold these tables against the parser of vLLM 0.36.
"""

import functools
import re
from collections.abc import Collection, Sequence

from warmstart.engines.generic import is_option
from warmstart.engines.options import Options, names, read_config, spelled_out

_ALIASES = {
    "--device-memory-utilization": "--gpu-memory-utilization",
    "-ac": "--attention-config",
    "-asc": "--api-server-count",
    "-cc": "--compilation-config",
    "-dc": "--diffusion-config",
    "-dcp": "--decode-context-parallel-size",
    "-dp": "--data-parallel-size",
    "-dpa": "--data-parallel-address",
    "-dpb": "--data-parallel-backend",
    "-dpe": "--data-parallel-external-lb",
    "-dph": "--data-parallel-hybrid-lb",
    "-dpl": "--data-parallel-size-local",
    "-dpm": "--data-parallel-multi-port-external-lb",
    "-dpn": "--data-parallel-rank",
    "-dpp": "--data-parallel-rpc-port",
    "-dpr": "--data-parallel-start-rank",
    "-ep": "--enable-expert-parallel",
    "-n": "--nnodes",
    "-O": "--optimization-level",
    "-pcp": "--prefill-context-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-q": "--quantization",
    "-r": "--node-rank",
    "-sc": "--speculative-config",
    "-tp": "--tensor-parallel-size",
}
# The model may come after any option, so it matters how many words each takes: as a rule, one.
# These take none, and nor does a name that begins with `enable`, `disable` or `no`.
_SWITCHES = names(
    "aggregate-engine-logging allow-credentials allow-deprecated-quantization async-scheduling",
    "calculate-kv-scales checkpoint-prepare-on-startup cohere-is-reasoning-model cudagraph-metrics",
    "data-parallel-external-lb data-parallel-hybrid-lb data-parallel-multi-port-external-lb",
    "dcp-q-replicate enforce-eager exclude-tools-when-tool-choice-none fail-on-environ-validation",
    "fully-sharded-loras grpc headless interleave-mm-strings jit-monitor-verbose kv-cache-metrics",
    "kv-sharing-fast-prefill language-model-only log-error-stack",
    "long-prefill-token-threshold-adaptive mm-device-do-normalize mm-encoder-only",
    "mm-encoder-fp8-scale-save-every-wrap monokernel numa-bind ray-workers-use-nsight",
    "release-weight-page-cache return-sampling-mask return-tokens-as-token-ids",
    "scheduler-reserve-full-isl shuffle-safetensors-files skip-mm-profiling skip-tokenizer-init",
    "sleep-mode-offload-cudagraph specialize-active-lora swa-bounded-replay tokens-only",
    "trust-remote-code trust-request-chat-template trust-request-mm-kwargs use-fp64-gumbel",
    "use-replayssm use-tqdm-on-load",
)
_NO_SWITCH = "--disable-access-log-for-endpoints"
# These take all the words up to the next option.
_LISTS = names(
    "allowed-media-domains api-key collect-detailed-traces cpu-offload-params cuda-graph-sizes",
    "cudagraph-capture-sizes ignore-patterns kv-cache-dtype-skip-layers logits-processors",
    "lora-modules lora-target-modules masked-token-ids numa-bind-cpus numa-bind-nodes",
    "offload-params served-model-name sleep-preserve-parameter-names",
)
# Options in their own right, though a name that we know begins with them.
_WHOLE = names("config device kv-cache-dtype long-prefill-token-threshold model tokenizer")
# As in `-O3`: an option of one letter needs nothing between it and its value.
_attached_value = re.compile("^(-[Onqr])(?=[^=])").sub
_polarity = re.compile("^--(?:no-)?(?:enable-|disable-)?").sub


def parse(words: Sequence[str], known: Collection[str]) -> Options:
    """The model is `--model`, however it was given.

    An abbreviation is spelled out if it is of a `known` option. Any other stays as it is.
    """
    known = {*known, *_ALIASES, *_ALIASES.values(), *_SWITCHES, *_LISTS, *_WHOLE}
    parse_words = functools.partial(_parse_words, known=known)
    options = parse_words(words)
    if path := next(iter(options.pop("--config", [])), None):
        options = _merge(read_config(path, parse_words, off="--no-{}"), options)
    return options


def setting_of(name: str) -> str:
    """The same for `--enable-x`, `--disable-x` and `--no-enable-x`; also for a field of `--x`."""
    return _polarity("--", name.partition(".")[0])


def _parse_words(words: Sequence[str], known: Collection[str]) -> Options:
    options: Options = {}
    name, is_filled = "--model", True
    for word in words:
        if is_option(word):
            typed, equals, value = _attached_value(r"\1=", word).partition("=")
            head, dot, field = typed.partition(".")
            head = spelled_out(head.replace("_", "-"), known)
            name = _ALIASES.get(head, head) + dot + field
            earlier = options.get(name, [])
            # A field's lists are joined, whether they are JSON or have a `+` after the name.
            if not (name.endswith("+") or (dot and "".join(earlier).startswith("["))):
                earlier = []
            options = _merge(options, {name: earlier + [value] * bool(equals)})
            is_filled = bool(equals) or _is_switch(name)
        elif is_filled and "--model" not in options:
            options["--model"] = [word]
        else:  # after the model, a word too many is of a list that we do not know
            options[name].append(word)
            is_filled = name not in _LISTS
    return options


def _is_switch(name: str) -> bool:
    has_prefix = name.startswith(("--enable-", "--disable-", "--no-"))
    return name in _SWITCHES or (has_prefix and name != _NO_SWITCH)


def _merge(earlier: Options, later: Options) -> Options:
    """The last mention wins, also between a switch and its opposite."""
    undone = {setting_of(name) for name in later if _is_switch(name)}
    kept = {n: v for n, v in earlier.items() if not (_is_switch(n) and setting_of(n) in undone)}
    return kept | later
