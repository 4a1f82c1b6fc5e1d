"""Results on standard output: a table on a terminal, tab-separated text in a pipe, or JSON."""

import sys
from collections.abc import Iterable, Sequence

import click
import msgspec

from warmstart.console import printable


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """With no names for the columns there is no header."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    if not cells:
        return
    if not sys.stdout.isatty():
        click.echo("\n".join("\t".join(row) for row in [columns, *cells] if row))
        return
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    filled = [i for i in range(len(cells[0])) if any(row[i] for row in cells)]
    headers = [columns[i] if columns else "" for i in filled]
    cells = [[row[i] for i in filled] for row in cells]
    # Short cells stay whole, so that an id can be copied. The long ones wrap.
    layout = [
        Column(name, overflow="fold", no_wrap=max(len(row[i]) for row in cells) <= 14)
        for i, name in enumerate(headers)
    ]
    table = Table(*layout, box=None, pad_edge=False, show_header=bool(columns))
    for row in cells:
        table.add_row(*map(Text, row))
    Console().print(table)
