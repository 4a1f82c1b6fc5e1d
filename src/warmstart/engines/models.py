"""The models that an engine's options name: those in local folders, and those on the hub."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from warmstart.engines.command import Model
from warmstart.engines.hub import is_on_hub
from warmstart.engines.hub_download import format_of
from warmstart.engines.options import Options
from warmstart.identity.key import Factors, file_fingerprint
from warmstart.snapshot.checkouts import Checkout

# In a model's folder, these decide the graph. Weights do not.
_MODEL_FILES = ("config.json", "params.json", "*quant*.json", "*.py")
_CHOOSE_FILES = {"--ignore-patterns", "--model-weights"}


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


def read_whole(wanted: Iterable[Model], options: Options) -> list[Model]:
    """None if a loader is named that picks other files, or reads past the page cache."""
    formats = {values[-1] for name, values in options.items() if values and "load-format" in name}
    if formats - {"auto", "safetensors"} or options.keys() & _CHOOSE_FILES:
        return []
    return [
        replace(each, name=os.path.abspath(each.name)) if os.path.isdir(each.name) else each
        for each in wanted
        if each.weights and (os.path.isdir(each.name) or is_on_hub(each.name))
    ]


def of_checkout(checkout: Checkout) -> Model:
    files = checkout.all_files
    return Model(
        checkout.name,
        checkout.revision,
        weights=any(map(format_of, files)),
        commit=checkout.commit,
        files=files,
        absent=checkout.absent,
        listed=checkout.listed,
    )


def as_recorded(named: Sequence[Model], checkouts: Iterable[Checkout]) -> list[Model]:
    """Those that an engine names, each with its builder's commit and files if they are known."""
    known = {(each.name, each.revision): each for each in checkouts}
    in_two_caches = {(each.name, each.revision) for each in named if each.folder}

    def complete(model: Model) -> Model:
        if not (checkout := known.get(key := (model.name, model.revision))):
            return model
        used = replace(of_checkout(checkout), folder=model.folder, form=model.form)
        if model.weights > used.weights:  # its builder needed less of it
            return replace(model, commit=used.commit)
        files = used.files
        if key in in_two_caches and checkout.files and checkout.files_apart:
            files = checkout.files_apart if model.folder else checkout.files
        elif key in in_two_caches:
            files = (*(name for name in files if bool(format_of(name)) == bool(model.folder)),)
        return replace(used, weights=model.weights, files=files)

    return [*map(complete, named)]
