"""The one way in which a snapshot's files enter a workspace, restored or borrowed."""

from warmstart.snapshot.manifest import Manifest
from warmstart.workspace import leftovers, record
from warmstart.workspace.directory import BUILDING, HOLDS_DATA, UNSEALED
from warmstart.workspace.ledger import Ledger, Outcome
from warmstart.workspace.occupancy import flags_of, has_builder
from warmstart.workspace.record import Arrival, Contents
from warmstart.workspace.usage import whole_artifacts


class Intake:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._workspace = ledger, ledger.workspace
        self._disk, self._files = ledger.workspace.disk, ledger.workspace.files

    def accepts(self, manifest: Manifest, snapshot: str) -> Outcome:
        """Before a download: whether `take_in` would restore it."""
        with self._workspace.exclusively():
            return self._accepts(manifest, snapshot, self._ledger.read(), is_lender=False)

    def take_in(self, arrival: Arrival) -> Outcome:
        with self._workspace.exclusively():
            contents, is_lender = self._ledger.read(), bool(arrival.lender)
            outcome = self._accepts(
                arrival.manifest, arrival.snapshot, contents, is_lender=is_lender
            )
            if outcome is not Outcome.DONE:
                return outcome
            # A repair goes ahead beside a builder. Any other restore, only if that one is stopped,
            # and then its work belongs to no build.
            is_repair = not is_lender and contents.snapshot == arrival.snapshot
            live = [each for each in self._workspace.neighbours() if each.is_alive]
            has_stopped_builder = any(BUILDING in each.flags for each in live)
            stays_in_doubt = leftovers.doubts_everything(self._disk) or (
                has_stopped_builder and not (is_repair or is_lender)
            )

            leftovers.doubt_everything(self._disk)  # a kill from here on leaves half of a snapshot
            if not (is_lender or contents.build in (None, arrival.manifest.build)):
                contents = self._leave_build(contents, arrival)
            staying = self._staying(contents, arrival, is_repair=is_repair)
            if arrival.manifest.holds_data:
                self._disk.touch(HOLDS_DATA)
            self._files.move_in(arrival.staging, leaving=staying)
            new = arrival.files.keys() - staying
            record.note_arrival(contents, arrival, new, self._disk.now())
            self._ledger.write(contents, is_news=bool(new) or not is_lender)
            if not stays_in_doubt:
                leftovers.lift_doubt(self._disk)
            return Outcome.DONE

    def _accepts(
        self, manifest: Manifest, snapshot: str, contents: Contents, *, is_lender: bool
    ) -> Outcome:
        """Nothing arrives while a run builds, since its ranks must all find the same. And two
        builds are never merged: another replaces ours only if no one has used ours yet.
        """
        if is_lender:
            return Outcome.LATER if has_builder(self._workspace) else Outcome.DONE
        if snapshot == contents.snapshot:
            return Outcome.DONE
        live = [each for each in self._workspace.neighbours() if each.is_alive]
        flags = flags_of(live)
        if contents.build not in (None, manifest.build) and (live or self._ledger.in_use):
            return Outcome.NEVER
        if BUILDING in flags or self._workspace.has_flag(BUILDING):
            return Outcome.LATER
        is_begun = not contents.build and (UNSEALED in flags or self._workspace.has_flag(UNSEALED))
        return Outcome.NEVER if is_begun else Outcome.DONE

    def _staying(self, contents: Contents, arrival: Arrival, *, is_repair: bool) -> set[str]:
        """Those of the arriving paths whose files are not moved in."""
        paths = set(arrival.files)
        if not arrival.lender:
            return contents.files.keys() & paths if is_repair else set()
        # A lender's artifact is not mixed with one that was compiled here.
        here = self._files.present(paths) | (contents.guarded | contents.lost) & paths
        unlike = [
            path
            for path in here & contents.seals.keys()
            if contents.seals[path][0] != arrival.files[path].digest
        ]
        return here | whole_artifacts(unlike, paths, only_keyed=True)

    def _leave_build(self, contents: Contents, arrival: Arrival) -> Contents:
        paths = self._files.paths()
        if arrival.keeps_old_build and not contents.lost:
            contents = record.without_build(contents)
            gone = whole_artifacts(arrival.files, paths) | (paths - contents.unshared)
            contents.forget(gone)
        else:
            contents, gone = Contents(), paths
        self._ledger.write(contents, is_news=True)
        self._files.remove(gone)
        return contents
