"""Finds the snapshots of other keys that hold code for a program."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from warmstart.identity.differences import Difference, differences_from, distance, recent
from warmstart.identity.fit import Program, cache_of, name_of, split_folder
from warmstart.identity.key import Key
from warmstart.snapshot.index import Index, Pointer
from warmstart.snapshot.manifest import Manifest, Unusable
from warmstart.snapshot.stored import Snapshot, Snapshots
from warmstart.store.interface import Missing

# A search of the store reads a manifest for each, so this bounds its time.
AMONG = 250
# A pointer's key may have many snapshots. What it promises is in one of the first few.
_MOST_READ = 4


class Lender(msgspec.Struct, frozen=True):
    snapshot: Snapshot
    manifest: Manifest
    folders: Mapping[str, str]  # those that fit, and what the borrower calls them
    without_cpu: frozenset[str] = frozenset()  # those of them whose C++ kernels do not
    differences: tuple[Difference, ...] = ()
    may_suffice: bool = True  # so a strict run starts from it
    is_equal: bool = False  # it differs in nothing that a compiler sees

    @classmethod
    def judge(cls, snapshot: Snapshot, manifest: Manifest, key: Key, program: Program) -> "Lender":
        others = manifest.programs
        program = program.as_it_became(manifest.factors, others.get(program.suffix, {}))
        folders, without_cpu = dict[str, str](), set()
        for folder in sorted(manifest.folders, key=lambda f: split_folder(f)[1] != program.suffix):
            cache, suffix = split_folder(folder)
            is_free = cache + program.suffix not in folders.values()
            if is_free and suffix in others and program.fits(cache, others[suffix]):
                folders[folder] = cache + program.suffix
                record = cache_of(folder)
                if record and record.is_mixed and not program.has_cpu_of(others[suffix]):
                    without_cpu.add(folder)
        model_cache = program.model_cache
        has_model = not model_cache or any(program.fits(model_cache, f) for f in others.values())
        is_same = any(map(program.has_command_of, others.values()))
        caches = {split_folder(folder)[0] for folder in manifest.folders}
        is_equal = is_same and has_model and len(folders) == len(caches) and not without_cpu
        has_proof = bool(manifest.redone) and any(map(program.is_kin_of, others.values()))
        return cls(
            snapshot,
            manifest,
            folders,
            frozenset(without_cpu),
            tuple(differences_from(manifest, key, program)),
            may_suffice=is_equal or (has_model and (bool(folders) or has_proof)),
            is_equal=is_equal,
        )

    @classmethod
    def whole(cls, snapshot: Snapshot, manifest: Manifest) -> "Lender":
        """For a run of its own key."""
        return cls(snapshot, manifest, {folder: folder for folder in manifest.folders})

    @property
    def caches(self) -> list[str]:
        return sorted(split_folder(folder)[0] for folder in self.folders)

    @property
    def id(self) -> str:
        """The same wherever the same files are taken."""
        return name_of(self.snapshot.name, self.folders, sorted(self.without_cpu))


class Lenders:
    def __init__(self, snapshots: Snapshots, index: Index, key: Key) -> None:
        self._snapshots, self.index, self._key = snapshots, index, key

    def of(self, program: Program, *, needs_all: bool = False) -> Lender | None:
        """The likeliest to have all of its code. If it `needs_all`, the store may be searched."""
        for name in (
            n for kin in program.kin_names for n in [proven_name(kin)] * needs_all + [kin]
        ):
            for lender in self._judged(self._best(name, needs_all), program):
                is_of_use = lender.folders or (lender.may_suffice and lender.manifest.redone)
                if lender.may_suffice if needs_all else is_of_use:
                    return lender
        found = recent(self._snapshots, AMONG) if needs_all else []
        return min(
            (each for each in self._judged(found, program) if each.may_suffice),
            key=lambda e: (not e.is_equal, distance(e.differences), not e.manifest.proven),
            default=None,
        )

    def has_any(self, program: Program) -> bool:
        """For a launcher's program, of which only `--key` is known so far."""
        for found in self._best(program.key_name, False), recent(self._snapshots, AMONG):
            if any(program.has_key_of(f) for _, each in found for f in each.programs.values()):
                return True
        return False

    def with_code(self, name: str, pointer: Pointer, program: Program) -> Iterator[Lender]:
        """Those of a pointer's key that hold what a lookup has missed."""
        snapshots = self._snapshots.of(pointer.key)
        listed = snapshots.list()
        later = [each for each in reversed(listed) if each.generation > pointer.after]
        likely = [*dict.fromkeys([*later[: _MOST_READ - 1], *listed[:1]])]
        found = (each for each in _read(snapshots, likely) if name in each[1].compiles)
        return (each for each in self._judged(found, program) if each.folders)

    def part_of(self, build: str, program: Program) -> Lender | None:
        """This member's part of another job's build."""
        for pointer in self.index.read(part_name(build, program.factors)):
            snapshots = self._snapshots.of(pointer.key)
            for lender in self._judged(_read(snapshots, snapshots.list()), program):
                if lender.manifest.build == build and lender.may_suffice:
                    return lender
        return None

    def _best(self, name: str, prefer_proven: bool) -> Iterator[tuple[Snapshot, Manifest]]:
        for pointer in self.index.read(name):
            snapshots = self._snapshots.of(pointer.key)
            found = _read(snapshots, snapshots.list())
            yield from sorted(found, key=lambda e: not e[1].proven) if prefer_proven else found

    def _judged(
        self, found: Iterable[tuple[Snapshot, Manifest]], program: Program
    ) -> Iterator[Lender]:
        return (Lender.judge(*each, self._key, program) for each in found)


def announce(index: Index, manifest: Manifest, compiles: Iterable[str]) -> None:
    """Enter a snapshot in the index: whole, and by the lookups among those of its compiles."""
    if not manifest.programs:
        return
    names = []
    for program in map(Program, manifest.programs.values()):
        names += [*program.kin_names, program.key_name]
        names += map(proven_name, program.kin_names * manifest.proven)
        names += [part_name(manifest.build, program.factors)] * bool(manifest.members)
    names += sorted(each for each in compiles if len(each) == len(names[0]))
    index.write_all([*dict.fromkeys(names)], Pointer(manifest.key, manifest.generation - 1))


def proven_name(name: str) -> str:
    return name_of("proven", name)


def part_name(build: str, factors: Mapping[str, str]) -> str:
    return name_of("part", build, factors.get("member"))


def _read(snapshots: Snapshots, listed: list[Snapshot]) -> Iterator[tuple[Snapshot, Manifest]]:
    for snapshot in listed[:_MOST_READ]:
        with contextlib.suppress(Missing, Unusable):
            yield snapshot, snapshots.manifest(snapshot)
