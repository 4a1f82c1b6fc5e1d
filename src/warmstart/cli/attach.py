"""The program that `warmstart.activate` starts. It takes `run`'s options, and their variables."""

import os
import socket
import sys
from typing import Any

import click
from msgspec.structs import replace

from warmstart import debug
from warmstart.cli import options, sources
from warmstart.commands.attach import attach
from warmstart.errors import WarmstartError
from warmstart.process.memory import use_one_heap
from warmstart.supervisor.channel import send


@click.command(context_settings=options.WRAPS_A_COMMAND)
@options.of("activate")
@click.option("--lasting", is_flag=True)
@click.option("--process", type=int)
@options.command
@click.pass_obj
def _attach(
    link: socket.socket,
    /,
    command: tuple[str, ...],
    lasting: bool,
    process: int,
    error_on_compile: bool,
    on_compile: str | None,
    ignore: tuple[str, ...],
    **rest: Any,
) -> None:
    # How the process was launched is its launcher's affair. A script still counts by its content.
    ignore += ("command", "option:*") if command[1:] else ("command", "option:*", "script:*")
    mode = options.compile_mode(error_on_compile, on_compile)
    send(
        link, {"has_guarantee": mode.is_strict or rest["offline"]}
    )  # before anything else can fail
    plan = options.plan(command, on_compile=mode, ignore=ignore, **rest)
    # It is the program itself, and joins a job by starting its supervisor anew.
    attach(replace(plan, is_launcher=False), link, process, is_lasting=lasting)


def main() -> None:
    program = f"--process={os.getppid()}"
    if os.fork():  # so that it is no child for the program to wait for, or for Ray to kill
        os._exit(0)
    use_one_heap()
    link, reply = socket.socket(fileno=int(sys.argv[1])), {}
    try:
        sources.with_config(_attach, "run").main(
            [program, *sys.argv[2:]], standalone_mode=False, obj=link
        )
    except click.ClickException as usage:
        reply["error"] = usage.format_message()
    except Exception as error:
        reply["error" if isinstance(error, WarmstartError) else "fault"] = debug.describe(error)
    send(link, reply)
    os._exit(0)  # without waiting for a thread that a hung store holds
