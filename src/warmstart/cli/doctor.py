from typing import Any

import click

from warmstart.cli import options
from warmstart.cli.tables import print_json, print_table


@click.command(context_settings=options.WRAPS_A_COMMAND)
@options.of("doctor")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def doctor(command: tuple[str, ...], json: bool, **settings: Any) -> int:
    """Try the store, the work directory and the probe, and say what to mend.

    The probe is tried in COMMAND's Python, or in python3. COMMAND itself is not run. The status is
    1 if there is a problem. A store that `compile` could not use is one, unless --read-only.

    \b
    Example:
      warmstart doctor --store /mnt/shared/cache -- vllm
    """
    from warmstart.commands.doctor import examine

    findings = list(examine(options.plan(command or ["python3"], offline=True, **settings)))
    if json:
        print_json(findings)
    else:
        rows = [(each.status, each.check, each.detail, each.advice) for each in findings]
        print_table(("STATUS", "CHECK", "FOUND", "WHAT TO DO"), rows)
    return int(any(each.status == "problem" for each in findings))
