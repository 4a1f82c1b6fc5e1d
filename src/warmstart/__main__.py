"""Starts the `warmstart` command."""

import os
import sys


def prefer_own_packages() -> None:
    """PYTHONPATH is meant for the command, whose packages may be built for another Python."""
    home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    given = {*map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(":")))}
    sys.path.sort(key=lambda entry: entry in given and entry != home)


def main() -> None:
    prefer_own_packages()
    from warmstart import cli

    cli.main()


if __name__ == "__main__":
    main()
