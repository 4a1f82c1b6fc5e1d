from typing import Any

import click

from warmstart.cli import options
from warmstart.cli.tables import print_json
from warmstart.console import printable


@click.command(context_settings=options.WRAPS_A_COMMAND)
@options.of_the_key
@options.trust
@options.as_json
@options.command
def why(command: tuple[str, ...], json: bool, **settings: Any) -> int:
    """Say whether a command would start warm, and if not, what differs.

    It starts nothing. The status is 0 for a hit, and 1 for a miss.

    \b
    Example:
      warmstart why -- vllm serve Qwen/Qwen3-0.6B --max-model-len 8192
    """
    from warmstart.commands import why as explain

    verdict = explain.why(options.plan(command, **settings))
    if json:
        print_json(verdict)
    elif verdict.hit:
        click.echo(f"hit: snapshot {verdict.snapshot}{', proven' * verdict.proven}")
    else:
        lines = [f"miss: no snapshot for key {verdict.key[:12]} in {verdict.store}"]
        lines += [f"  passed over {reason}" for reason in verdict.passed_over]
        if verdict.snapshot:
            lines += [f"the nearest is {verdict.snapshot}; from there to this command:"]
            lines += [f"  {difference}" for difference in verdict.differences]
        click.echo("\n".join(map(printable, lines)))
    return int(not verdict.hit)
