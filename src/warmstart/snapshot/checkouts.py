"""Which commit of a model on the hub a snapshot's builder used, and which of its files."""

import re
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

is_model_name = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*").fullmatch
is_commit = re.compile("[0-9a-f]{40}|[0-9a-f]{64}").fullmatch


def stays_inside(path: str) -> bool:
    """Whether it names something within any folder that it is joined to."""
    return path.isprintable() and not {"", ".", ".."} & {*path.split("/")}


class Checkout(msgspec.Struct, frozen=True, omit_defaults=True):
    """All of it becomes paths in the hub's cache, so one that could lead elsewhere is refused."""

    name: str
    revision: str  # as the command asked for it
    commit: str
    files: tuple[str, ...] = ()
    files_apart: tuple[str, ...] = ()  # those that it kept in a cache of its own choice
    absent: tuple[str, ...] = ()  # files that the hub was asked for, and lacks
    listed: bool = False  # it read the client's copy of the list of files
    proven: bool = False

    def __post_init__(self) -> None:
        paths = self.revision, *self.files, *self.files_apart, *self.absent
        if not (is_model_name(self.name) and is_commit(self.commit)):
            raise ValueError("a model's name or commit is malformed")
        if not all(map(stays_inside, paths)):
            raise ValueError("a model's revision or file leads out of its folder")

    @property
    def all_files(self) -> tuple[str, ...]:
        return _union(self.files, self.files_apart)


def merged(earlier: Iterable[Checkout], later: Iterable[Checkout]) -> list[Checkout]:
    """The later one of each model and revision counts, but only a proof changes what is proven."""
    found = {(each.name, each.revision): each for each in earlier}
    for new in later:
        old = found.get(key := (new.name, new.revision))
        if old and (old.commit, old.proven) == (new.commit, new.proven):
            found[key] = replace(
                new,
                files=_union(old.files, new.files),
                files_apart=_union(old.files_apart, new.files_apart),
                absent=_union(old.absent, new.absent),
                listed=old.listed or new.listed,
            )
        elif not old or new.proven >= old.proven:
            found[key] = new
    return [found[key] for key in sorted(found)]


def _union(some: Iterable[str], others: Iterable[str]) -> tuple[str, ...]:
    return (*sorted({*some, *others}),)
