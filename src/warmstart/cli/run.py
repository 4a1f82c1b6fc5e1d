from typing import Any

import click

from warmstart.cli import options
from warmstart.launch import run as launch
from warmstart.launch.child import original_environment
from warmstart.launch.plan import Plan
from warmstart.launch.settings import Settings


@click.command(context_settings=options.WRAPS_A_COMMAND)
@options.store
@options.work_dir
@options.wait
@options.ready
@options.key
@options.ignore
@options.report
@options.command
def run(command: tuple[str, ...], **settings: Any) -> int:
    """Run a command with a warm compile cache.

    Of the runs that start together, one compiles and publishes a snapshot; the rest restore it.

    \b
    Example:
      warmstart run --store /mnt/shared/cache -- vllm serve Qwen/Qwen3-0.6B
    """
    return launch.run(Plan.make(command, original_environment(), Settings(**settings)))
