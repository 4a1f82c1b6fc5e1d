"""Which snapshots may be removed. Publishers, the members of a job and `gc` all go by these rules.

A pin or a tag keeps a snapshot whatever is said here.
"""

from collections.abc import Iterable

from warmstart.identity.interpreter import bytecode_factors
from warmstart.identity.key import Key
from warmstart.identity.series import are_one_series
from warmstart.snapshot.catalogue import Listed
from warmstart.snapshot.manifest import Manifest


def supersedes(newer: Manifest, older: Manifest) -> bool:
    """Whether no reader of any kind would pick `older` while there is `newer`."""
    if newer.generation <= older.generation or newer.signer != older.signer:
        return False
    if older.members:  # the other parts of the newer build may be missing
        return False
    if older.build == newer.build and not set(older.compiles) <= set(newer.compiles):
        return False  # its publisher had not seen `older`
    if newer.proven:
        return older.build == newer.build or older.proven
    return older.build == newer.build and not older.proven  # strict runs prefer a proven one


def may_remove_on_publishing(newer: Manifest, older: Manifest) -> bool:
    """The proof of another commit of a model is left to `gc`, so that one can roll back."""
    now, before = ({(each.name, each.commit) for each in m.checkouts} for m in (newer, older))
    return supersedes(newer, older) and (before <= now or not older.proven)


def supersedes_part(complete: Manifest, older: Manifest) -> bool:
    """For a member's parts, once every member's part of the `complete` build is in the store."""
    keeps_proof = complete.proven or not older.proven
    return older.build < complete.build and older.signer == complete.signer and keeps_proof


def retires(newer: Manifest, older: Manifest) -> bool:
    """Whether only borrowers would read `older` while there is `newer`."""
    is_later = newer.generation > older.generation and newer.signer == older.signer
    return is_later and newer.build != older.build and not (older.proven or older.members)


def bytecode_keys(manifest: Manifest) -> set[str]:
    """Where a start from that snapshot finds its bytecode."""
    programs = manifest.programs.values() or [manifest.factors]
    return {Key.of(bytecode_factors(factors)).digest for factors in programs}


def old_releases(found: Iterable[tuple[Listed, Manifest]], keep_last: int) -> set[Listed]:
    """The proven snapshots of all but the keys of each series that were started last.

    To lend is no use of a release, or an old one would push out the one that is in service.
    """
    old: set[Listed] = set()
    later: list[Manifest] = []
    for listed, manifest in sorted(found, key=lambda each: -each[0].started):
        if manifest.proven:
            later.append(manifest)
            keys = dict.fromkeys(each.key for each in later if are_one_series(each, manifest))
            if [*keys].index(manifest.key) >= keep_last:
                old.add(listed)
    return old
