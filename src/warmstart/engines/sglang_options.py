"""Reads SGLang's options as its argparse does, from the command line and from a `--config` file."""

import functools
from collections.abc import Collection, Sequence

from warmstart.engines.generic import is_option
from warmstart.engines.options import Options, merge, read_config, spelled_out

# Second names, and the names that SGLang 1.0.1 has replaced but still takes.
ALIASES = {
    "--attention-context-parallel-size": "--attn-cp-size",
    "--attention-data-parallel-size": "--attn-dp-size",
    "--context-bucket": "--cuda-graph-prefill-max-context",
    "--data-parallel-size": "--dp-size",
    "--decode-context-parallel-size": "--dcp-size",
    "--enable-hicache": "--enable-hierarchical-cache",
    "--enable-rocm-allreduce-fusion": "--enable-aiter-allreduce-fusion",
    "--ep": "--ep-size",
    "--expert-parallel-size": "--ep-size",
    "--hierarchical-sparse-attention-extra-config": "--hisparse-config",
    "--kda-dwdp-size": "--dense-dwdp-size",
    "--lora-eviction-policy": "--device-lora-eviction-policy",
    "--max-loaded-loras": "--max-host-loras",
    "--max-loras-per-batch": "--max-device-loras",
    "--model": "--model-path",
    "--moe-data-parallel-size": "--moe-dp-size",
    "--nccl-init-addr": "--dist-init-addr",
    "--pipeline-parallel-size": "--pp-size",
    "--speculative-draft-model": "--speculative-draft-model-path",
    "--tensor-parallel-size": "--tp-size",
}
# Options in their own right, though a name that we know begins with them.
_WHOLE = {"--device"}


def parse(words: Sequence[str], known: Collection[str]) -> Options:
    """An abbreviation is spelled out if it is of a `known` option. Any other stays as it is."""
    known = {*known, *ALIASES, *ALIASES.values(), *_WHOLE}
    parse_words = functools.partial(_parse_words, known=known)
    if "--config" not in words[:-1]:  # SGLang takes no other spelling of it
        return parse_words(words)
    at = words.index("--config")
    # Only SGLang knows which options are flags, for which `false` is the same as nothing.
    from_file = read_config(words[at + 1], parse_words, off="--{}=false")
    return merge(from_file, parse_words([*words[:at], *words[at + 2 :]]))


def _parse_words(words: Sequence[str], known: Collection[str]) -> Options:
    options: Options = {}
    name = "--model-path"  # `sglang serve MODEL`
    for word in words:
        if is_option(word):
            typed, equals, value = word.partition("=")
            name = spelled_out(typed, known)
            name = ALIASES.get(name, name)
            options = merge(options, {name: [value] * bool(equals)})
        else:
            options.setdefault(name, []).append(word)
    return options
