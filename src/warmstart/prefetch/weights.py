"""Downloads the weights that a program will ask for, or reads them into the page cache."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from warmstart.engines import hub, hub_download, models
from warmstart.engines.command import Model
from warmstart.plan.plan import Plan
from warmstart.prefetch.reader import Piece
from warmstart.prefetch.workers import Workers
from warmstart.probe.children import boot_first
from warmstart.probe.variables import PREFIX
from warmstart.snapshot.checkouts import Checkout

# Together these fill a link of several Gbit/s, and leave room for the command's own reads.
_PIECE, _AT_ONCE = 16 << 20, 4


def expected(program: Plan, checkouts: Sequence[Checkout]) -> list[Model]:
    """Each has `files` if its builder's are on record, and `weights` if they may be guessed."""
    command = program.command
    if command.model_cache:
        found = models.as_recorded(command.weights, checkouts)
    else:  # of a script, only what was in the cache that its variables name
        found = [replace(models.of_checkout(c), files=c.files, weights=False) for c in checkouts]
    found = [replace(m, files=(*filter(hub_download.is_weights, m.files),)) for m in found]
    found = found if program.keeps_commits else [replace(each, commit="") for each in found]
    return [each for each in found if each.files or each.weights]


def is_missing(model: Model, environ: Mapping[str, str]) -> bool:
    """Whether the program would download it, and to a place that can be told from here."""
    if not hub.is_on_hub(model.name) or hub.is_offline(environ):
        return False
    return hub.repository(model, environ).is_absolute() and not hub.is_here(model, environ)


def download(model: Model, python: str, environ: Mapping[str, str], workers: Workers) -> None:
    """With the program's own client. By its locks, the program then waits for the same download."""
    own = {name: value for name, value in environ.items() if not name.startswith(PREFIX)}
    own["PYTHONPATH"] = own.get("PYTHONPATH", "").removeprefix(boot_first("")).lstrip(os.pathsep)
    argv = [python, "-c", Path(hub_download.__file__).read_text(), "early"]
    workers.run(argv, own, msgspec.structs.asdict(model))


def pieces(model: Model, environ: Mapping[str, str]) -> Iterator[Piece]:
    folder = Path(model.name)
    if hub.is_on_hub(model.name):
        commit = model.commit or hub.stock_commit(model, environ)
        folder = hub.repository(model, environ) / "snapshots" / commit
    with contextlib.suppress(OSError):
        present = hub_download.in_form(os.listdir(folder), model.form)
        for name in model.files or hub_download.certain(present):
            for start in range(0, (folder / name).stat().st_size, _PIECE):
                yield str(folder / name), start, _PIECE


def read(found: Sequence[Piece], workers: Workers) -> None:
    workers.read(found, at_once=_AT_ONCE)
