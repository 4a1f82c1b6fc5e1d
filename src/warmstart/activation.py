"""`warmstart.activate`: what `run` gives, for a process that has already started."""

import contextlib
import functools
import importlib
import inspect
import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from warmstart import probe
from warmstart.console import say
from warmstart.engines.members import of_environment, of_process_group
from warmstart.errors import cause
from warmstart.probe import variables

_PROBE = "_warmstart_probe"
_SUPERVISOR = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]; "
    "from warmstart.__main__ import prefer_own_packages; prefer_own_packages(); "
    "from warmstart.cli.attach import main; main()"
)
# A cache directory that no user chose: Inductor's default, or the workspace of a parent.
_is_no_choice = re.compile(r"/torchinductor_[^/]*$|/warmstart-[0-9a-f]{32}/").search
# The variables that ask for a guarantee, and the values with which they do not.
_GUARANTEES = "WARMSTART_ERROR_ON_COMPILE", "WARMSTART_ON_COMPILE", "WARMSTART_OFFLINE"
_OFF = {"", "0", "false", "f", "no", "n", "off", "allow", "warn"}

StrPath = str | os.PathLike[str]


@contextlib.contextmanager
def activate(
    *,
    store: StrPath | None = None,
    key: Mapping[str, object] | None = None,
    ignore: Sequence[str] = (),
    work_dir: StrPath | None = None,
    wait: float | None = None,
    member: str | None = None,
    read_only: bool = False,
    offline: bool = False,
    on_compile: Literal["allow", "warn", "error"] | None = None,
    allow_compile: Sequence[str] = (),
    sign: StrPath | None = None,
    trust: Sequence[StrPath] = (),
    report: StrPath | None = None,
    not_secret: Sequence[str] = (),
    no_borrow: bool = False,
) -> Iterator[None]:
    """Share the compile caches of this process, and of those that it starts, within the block.

    The arguments are the options of `warmstart run`, and default to its variables. Under
    `warmstart run`, or within another such block, it does nothing. It raises RuntimeError where
    `run` would fail.
    """
    options = as_options(locals())
    if is_supervised():
        yield
        return
    script = getattr(sys.modules["__main__"], "__file__", None) or ""
    is_own = script.endswith(".py") and "-packages/" not in script  # not a kernel's, or a worker's
    activation, succeeded = Activation(options, [script, *sys.argv[1:]] if is_own else []), False
    try:
        yield
        succeeded = True
    except SystemExit as leaving:
        succeeded = not leaving.code
        raise
    finally:
        activation.end(succeeded=succeeded)


def as_options(arguments: Mapping[str, Any]) -> list[str]:
    inspect.signature(activate).bind(**arguments)
    options = []
    for name, value in arguments.items():
        option = f"--{name.replace('_', '-')}"
        if isinstance(value, Mapping):
            value = [f"{factor}={text}" for factor, text in value.items()]
        if isinstance(value, bool):
            options += [option] * value
        elif value is not None:
            is_many = isinstance(value, Sequence) and not isinstance(value, str)
            options += [f"{option}={each}" for each in (value if is_many else [value])]
    return options


def is_supervised() -> bool:
    return _PROBE in sys.modules and os.path.exists(os.environ.get(variables.CHANNEL, ""))


class Activation:
    """Starts a supervisor for this process, and loads the probe into it."""

    def __init__(self, options: Sequence[str], script: Sequence[str]) -> None:
        self._options, self._script = options, script
        self._link: socket.socket | None = None
        self._before: dict[str, str | None] = {}
        os.register_at_fork(after_in_child=self._forget)
        self._begin([])
        is_given = "WARMSTART_MEMBER" in os.environ or any("--member=" in o for o in options)
        if not (is_given or of_environment(os.environ).has_peers):
            _probe("imports").after_import("torch.distributed", self._watch_for_group)

    def end(self, *, succeeded: bool) -> None:
        """Returns once what was compiled is published."""
        if not self._link:
            return
        before, self._before = self._before, {}
        _probe("startup").attach(before)
        with self._surviving("what was compiled may not be published"):
            with contextlib.suppress(OSError):
                self._link.sendall(f"{json.dumps(succeeded)}\n".encode(), socket.MSG_NOSIGNAL)
            self._receive()
            self._forget()

    def _begin(self, more: Sequence[str]) -> None:
        with self._surviving("running without a shared cache"):
            self._spawn(more)
            changes = self._receive()["set"]
        if not self._link:
            return
        self._before = {name: os.environ.get(name) for name in changes}
        if late := ", ".join(_probe("startup").attach(changes)):
            message = f"activate() came too late for {late}; call it earlier"
            if variables.STRICT in os.environ:
                self.end(succeeded=False)
                raise RuntimeError(message)
            say(message)

    @contextlib.contextmanager
    def _surviving(self, consequence: str) -> Iterator[None]:
        """The loss of the supervisor fails only a block that has asked for a guarantee."""
        try:
            yield
        except BaseException as error:
            self._forget()
            if not isinstance(error, OSError):
                raise
            given = {os.environ.get(name, "").strip().lower() for name in _GUARANTEES}
            if given - _OFF or {"--offline", "--on-compile=error"} & {*self._options}:
                raise RuntimeError(f"warmstart: {cause(error)}") from error
            say(f"{cause(error)}; {consequence}")

    def _spawn(self, more: Sequence[str]) -> None:
        self._link, theirs = socket.socketpair()
        self._link.settimeout(None)
        root = Path(__file__).parent.parent
        words = [str(root), str(theirs.fileno()), *self._options, *more, "--", sys.executable]
        with theirs:
            subprocess.run(
                [sys.executable, "-c", _SUPERVISOR, *words, *self._script],
                env={name: v for name, v in os.environ.items() if not _is_no_choice(v)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # an interrupt is for the program, which then tells it
            )

    def _receive(self) -> dict[str, Any]:
        assert self._link
        reply: dict[str, Any] = {"fault": "the supervisor has died"}
        with contextlib.suppress(OSError, ValueError), self._link.makefile("rb") as lines:
            reply = json.loads(lines.readline())
        if "fault" in reply:
            raise OSError(reply["fault"])
        if reply.get("error"):
            raise RuntimeError(f"warmstart: {reply['error']}")
        return reply

    def _forget(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def _watch_for_group(self, distributed: Any) -> None:
        """A worker learns its rank late. It joins its job just before it meets the other ranks."""
        if not (original := getattr(distributed, "init_process_group", None)):
            return

        @functools.wraps(original)
        def init_process_group(*args: Any, **kwargs: Any) -> Any:
            if self._link:
                given = inspect.signature(original).bind(*args, **kwargs).arguments
                if (member := of_process_group(given, os.environ)).has_peers:
                    self.end(succeeded=True)
                    self._begin([f"--member={member.job}:{member.rank}/{member.size}"])
                # vLLM's Ray executor has by now copied its driver's variables over ours.
                _probe("catalogue").confine()
            return original(*args, **kwargs)

        distributed.init_process_group = init_process_group


def _probe(module: str) -> Any:
    """Of the probe under the name that it has in every other process, as `boot` loads it."""
    if _PROBE not in sys.modules:
        sys.modules[_PROBE] = ModuleType(_PROBE)
        sys.modules[_PROBE].__path__ = probe.__path__
    return importlib.import_module(f"{_PROBE}.{module}")
