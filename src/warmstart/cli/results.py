"""Prints what a store command did to each snapshot."""

from collections.abc import Iterable

import click
import msgspec

from warmstart.console import printable, size
from warmstart.snapshot.upkeep import Result


def show(results: Iterable[Result], *, as_json: bool) -> int:
    """Returns the exit status: 1 if any snapshot was bad."""
    seen = []
    for each in results:
        seen.append(each)
        if not as_json:
            line = f"{each.status:7}  {each.key}/{each.snapshot}  {size(each.bytes):>8}"
            click.echo(printable(f"{line}  {each.reason}") if each.reason else line)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(seen)))
    return int(any(each.reason for each in seen))
