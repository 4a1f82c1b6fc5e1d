import os
import sys
from pathlib import Path
from typing import Any

import click

from warmstart.cli import options
from warmstart.process.child import beside_signals
from warmstart.store import absolute


@click.command(context_settings=options.WRAPS_A_COMMAND)
@options.of("compile")
@options.command
def compile(
    command: tuple[str, ...],
    requests: Path | None,
    ray: str | None,
    tag: tuple[str, ...],
    **settings: Any,
) -> None:
    """Download, build, prove and publish; then exit.

    The command is started, warmed up and stopped, then restarted from the snapshot alone until it
    compiles nothing. After that, `run --error-on-compile` can start it on any host of this kind.

    \b
    Example:
      warmstart compile --requests traffic.jsonl -- vllm serve Qwen/Qwen3-0.6B
    """
    from warmstart.commands.compile import prove
    from warmstart.engines.requests_file import read_requests

    own = read_requests(requests) if requests else []
    if ray:
        _on_ray(ray, command, settings["store"])
    else:
        beside_signals(lambda: prove(options.plan(command, proving=True, **settings), own, tag))


def _on_ray(address: str, command: tuple[str, ...], store: str | None) -> None:
    from warmstart.commands.on_ray import compile_on_ray

    if not store:
        raise click.UsageError("--ray needs a --store that every node can reach")
    typed = [word for word in sys.argv[2 : -len(command)] if word != "--"]
    words = [*typed, "--ray=", f"--store={absolute(store)}", "--", *command]
    compile_on_ray(address, words, os.environ)
