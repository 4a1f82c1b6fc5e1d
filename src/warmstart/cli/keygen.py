from pathlib import Path

import click

from warmstart.console import say
from warmstart.snapshot.signing import generate


@click.command()
@click.argument("keyfile", type=click.Path(dir_okay=False, path_type=Path))
def keygen(keyfile: Path) -> None:
    """Make a signing key: KEYFILE for --sign, and KEYFILE.pub for --trust.

    \b
    Example:
      warmstart keygen builder.key
    """
    public = Path(f"{keyfile}.pub")
    generate(keyfile, public)
    say(f"wrote {keyfile}, for builders to --sign with, and {public}, for readers to --trust")
