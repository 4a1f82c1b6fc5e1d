"""What a run lacks, and the command that mends that, ready to be pasted."""

import contextlib
import os
import shlex
from collections.abc import Collection

from warmstart.engines.command import Model
from warmstart.identity.differences import Nearest
from warmstart.identity.hardware import MKL_VARIABLES
from warmstart.identity.secrets import may_repeat, unless_secret
from warmstart.plan.plan import Plan
from warmstart.plan.settings import DEFAULT_WORK_DIR, Settings

_LONGEST_REPEATED = 250  # characters of the user's command, and of the variables
_MOST_NAMED = 3


def no_snapshot(plan: Plan, store: str, near: Nearest | None) -> str:
    how = f"; {near}" if near else ""
    return f"no snapshot of this command in {store}{how}; make one {to_compile(plan)}"


def no_model(plan: Plan, model: Model, cache: str = "") -> str:
    """`cache` is one that `pull` cannot know of."""
    what = f"commit {model.commit[:12]} of {model.name}" if model.commit else model.name
    words = ["pull", *_options_of_key(plan.settings)]
    words += ["--trust", "PUBKEYFILE"] if plan.settings.trusted else []
    more = {"HF_HUB_CACHE": cache} if cache else {}
    return f"{what} is not on this host; fetch it {_with(plan, words, more)}"


def to_compile(plan: Plan, exempt: Collection[str] = ()) -> str:
    """Such as `with: warmstart compile -- python app.py`. It keeps what the last proof exempted."""
    settings = plan.settings
    words = ["compile", *_options_of_key(settings)]
    words += ["--ready", unless_secret(settings.ready)] if settings.ready else []
    if settings.trusted:
        words += ["--sign", str(settings.sign.path) if settings.sign else "KEYFILE"]
    words += [f"--not-secret={pattern}" for pattern in settings.not_secret]
    words += ["--share-data"] if settings.share_data else []
    words += ["--service", settings.service] if settings.service else []
    words += [
        f"--allow-compile={pattern}" for pattern in sorted({*settings.allow_compile, *exempt})
    ]
    where = "where the store is writable, " if _is_on_read_only_disk(settings.store) else ""
    return where + _with(plan, words, {})


def _options_of_key(settings: Settings) -> list[str]:
    words = ["--store", unless_secret(settings.store)] if settings.store else []
    if settings.work_dir != DEFAULT_WORK_DIR:
        words += ["--work-dir", str(settings.work_dir)]
    for name, value in settings.key.items():
        words += ["--key", f"{name}={unless_secret(value, name)}"]
    words += [f"--ignore={pattern}" for pattern in settings.ignore]
    if given := settings.member:
        words += ["--member", f"JOB:{given.rank}/{given.size}" if given.has_peers else "none"]
    return words


def _with(plan: Plan, words: list[str], more: dict[str, str]) -> str:
    """The key's variables come first, since they may have been set for that one command. Any that
    could be secret are only named, and such a command is not repeated.
    """
    factors = plan.key.factors.items()
    counted = {n.removeprefix("env:"): value for n, value in factors if n.startswith("env:")}
    counted |= {name: plan.environ[name] for name in MKL_VARIABLES if name in plan.environ}
    shown = {name: value for name, value in counted.items() if plan.environ.get(name) == value}
    if sum(len(name + value) for name, value in shown.items()) > _LONGEST_REPEATED:
        shown = {}
    assignments = [f"{name}={shlex.quote(value)}" for name, value in (shown | more).items()]
    line = " ".join([*assignments, shlex.join(["warmstart", *words, "--"])])

    command = shlex.join(plan.argv)
    can_be_pasted = command.isprintable() and len(command) <= _LONGEST_REPEATED
    if can_be_pasted and may_repeat(plan.argv):
        line = f"{line} {command}"
    else:
        line = f"`{line}` and your command"

    hidden = sorted(counted.keys() - shown.keys())
    names = "variables" if len(hidden) > _MOST_NAMED else ", ".join(hidden)
    return f"with this run's {names} and with: {line}" if hidden else f"with: {line}"


def _is_on_read_only_disk(store: str | None) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return bool(store and os.statvfs(store).f_flag & os.ST_RDONLY)
    return False
