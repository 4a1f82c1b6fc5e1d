"""The `warmstart` command."""

import signal
from typing import NoReturn

import click

from warmstart.cli.compile import compile
from warmstart.cli.copy import copy
from warmstart.cli.keygen import keygen
from warmstart.cli.pull import pull
from warmstart.cli.run import run
from warmstart.cli.verify import verify
from warmstart.console import say
from warmstart.errors import FAILED, WarmstartError
from warmstart.launch.child import exit_as


@click.group(
    commands=[run, compile, pull, copy, verify, keygen],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="warmstart", message="warmstart %(version)s")
def warmstart() -> None:
    """Compile once, start warm everywhere.

    \b
    Example:
      warmstart run -- vllm serve Qwen/Qwen3-0.6B
    """


def main() -> NoReturn:
    try:
        status = warmstart.main(prog_name="warmstart", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = FAILED
    except click.ClickException as error:
        say(error.format_message())
        status = FAILED
    except WarmstartError as error:
        say(str(error))
        status = error.status
    except click.Abort:
        status = -signal.SIGINT
    exit_as(status or 0)
