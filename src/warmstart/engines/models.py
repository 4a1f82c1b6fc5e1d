"""The models that an engine's options name: those in local folders, and those on the hub."""

import os
from collections.abc import Iterable
from pathlib import Path

from warmstart.engines.command import Model
from warmstart.engines.hub import is_on_hub
from warmstart.identity.key import Factors, file_fingerprint

# In a model's folder, these decide the graph. Weights do not.
_MODEL_FILES = ("config.json", "params.json", "*quant*.json", "*.py")


def local_factors(
    prefix: str, folders: Iterable[str], patterns: Iterable[str] = _MODEL_FILES
) -> Factors:
    """A model on the hub may not be here yet. There, the compilers' own keys tell its shapes."""
    return {
        prefix + file.name: file_fingerprint(file)
        for folder in folders
        if os.path.isdir(folder)
        for pattern in patterns
        for file in Path(folder).glob(pattern)
    }


def named(name: object, revision: object = None, *, weights: bool = True) -> Model:
    """From the values of options, which may be absent, or anything that JSON can hold."""
    return Model(str(name or ""), str(revision or "main"), weights)


def loaded(name: object, revision: object, load_format: str | None, folder: str) -> list[Model]:
    """What an engine needs to run a model. `--download-dir` holds its weights, and nothing else."""
    rest = named(name, revision, weights=False)
    return [Model(rest.name, rest.revision, load_format != "dummy", folder), rest]


def on_hub(wanted: Iterable[Model]) -> list[Model]:
    """Each once, as it is first named."""
    found: dict[tuple[str, str, str], Model] = {}
    for each in wanted:
        if is_on_hub(each.name):
            found.setdefault((each.name, each.revision, each.folder), each)
    return list(found.values())
