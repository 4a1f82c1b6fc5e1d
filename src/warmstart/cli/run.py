import importlib
import threading
from typing import Any

import click

from warmstart.cli import options
from warmstart.launch.child import Keeper
from warmstart.launch.settings import OnCompile


@click.command(context_settings=options.WRAPS_A_COMMAND)
@options.of_a_run
@options.ready
@options.plain
@options.no_standby
@options.command
def run(
    command: tuple[str, ...], error_on_compile: bool, on_compile: str | None, **rest: Any
) -> int:
    """Run a command with a warm compile cache.

    Of the runs that start together, one compiles and publishes a snapshot; the rest restore it.

    \b
    Example:
      warmstart run --store /mnt/shared/cache -- vllm serve Qwen/Qwen3-0.6B
    """
    mode = options.compile_mode(error_on_compile, on_compile)
    keeper = Keeper()
    # The key is mostly a wait for other programs, which these imports fill.
    threading.Thread(target=importlib.import_module, args=["warmstart.launch.run"]).start()
    plan = options.plan(command, on_compile=mode, **rest)
    if mode is OnCompile.ERROR_UNTIL_READY and not plan.health:
        raise click.UsageError("--on-compile=error-until-ready needs --ready for this command")
    if plan.settings.plain and plan.settings.strict:
        raise click.UsageError("--plain compiles for itself, so it cannot be a strict run")
    from warmstart.launch.run import run as launch

    return launch(plan, keeper)
