from pathlib import Path
from typing import Any

import click

from warmstart.cli import options


@click.command(context_settings=options.WRAPS_A_COMMAND)
@options.of_the_key
@options.wait
@options.ready
@options.requests
@options.force
@options.allow_compile
@options.local_entries
@options.offline
@options.sign
@options.trust
@options.no_bytecode
@options.no_standby
@options.metrics
@options.report
@options.command
def compile(command: tuple[str, ...], requests: Path | None, **settings: Any) -> None:
    """Download, build, prove and publish; then exit.

    The command is started, warmed up and stopped, then restarted from the snapshot alone until it
    compiles nothing. After that, `run --error-on-compile` can start it on any host of this kind.

    \b
    Example:
      warmstart compile --requests traffic.jsonl -- vllm serve Qwen/Qwen3-0.6B
    """
    from warmstart.engines.requests_file import read_requests
    from warmstart.launch.prove import prove

    own = read_requests(requests) if requests else []
    prove(options.plan(command, proving=True, **settings), own)
