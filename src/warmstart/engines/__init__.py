"""What is known of a command from outside: which options matter, and when it is up."""

from collections.abc import Mapping, Sequence

from warmstart.engines import dynamo, generic, sglang, vllm
from warmstart.engines.command import Command

_ENGINES = vllm.describe, sglang.describe, dynamo.describe


def recognise(argv: Sequence[str], environ: Mapping[str, str]) -> Command:
    for describe in _ENGINES:
        if command := describe(argv, environ):
            return command
    return generic.describe(argv, environ)
