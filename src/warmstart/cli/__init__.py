"""The `warmstart` command."""

import signal
from typing import NoReturn

import click

from warmstart.cli.compile import compile
from warmstart.cli.copy import copy
from warmstart.cli.decode import decode
from warmstart.cli.doctor import doctor
from warmstart.cli.gc import gc
from warmstart.cli.keygen import keygen
from warmstart.cli.ls import ls
from warmstart.cli.marks import pin, rm, unpin
from warmstart.cli.pull import pull
from warmstart.cli.run import run
from warmstart.cli.show import show
from warmstart.cli.verify import verify
from warmstart.cli.why import why
from warmstart.console import say
from warmstart.errors import FAILED, WarmstartError
from warmstart.launch.child import exit_as


@click.group(
    commands=[
        *(run, compile, pull, why, ls, show, decode),
        *(verify, gc, pin, unpin, rm, copy, keygen, doctor),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="warmstart", message="warmstart %(version)s")
def warmstart() -> None:
    """Compile once, start warm everywhere.

    \b
    Example:
      warmstart run -- vllm serve Qwen/Qwen3-0.6B

    \b
    Completion, for bash (or zsh, or fish):
      eval "$(_WARMSTART_COMPLETE=bash_source warmstart)"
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
