"""What the ledger records, and what a check makes of a file while a compiler is writing."""

import os
from types import SimpleNamespace

import msgspec
import pytest

from warmstart.identity.key import Key
from warmstart.probe.writes import WRITERS
from warmstart.workspace.directory import Workspace
from warmstart.workspace.intake import Intake
from warmstart.workspace.ledger import Ledger, Outcome
from warmstart.workspace.record import Arrival, Work


def anything(_path, _when):
    return True


@pytest.fixture
def ledger(tmp_path):
    workspace = Workspace.open(tmp_path, Key.of({}), frozenset())
    (workspace.cache / "numba").mkdir()
    (workspace.cache / "numba/index").write_text("entries")
    ledger = Ledger(workspace)
    ledger.seal(Work(), anything)
    yield ledger
    workspace.close()


def test_a_file_caught_as_it_is_truncated_is_lost_only_if_it_stays_empty(ledger, monkeypatch):
    workspace = ledger.workspace
    look, index = workspace.files.look, workspace.cache / "numba/index"
    sealed_at = look("numba/index").changed
    # Linux shows the new size a moment before the new time.
    monkeypatch.setattr(
        workspace.files, "look", lambda path: look(path)._replace(changed=sealed_at)
    )
    writer = workspace.disk.lock(WRITERS)
    assert writer.acquire(shared=True)
    index.write_text("")
    assert not ledger.check(anything, is_compiling=True)
    assert index.exists()

    writer.release()
    assert ledger.check(anything)
    assert ledger.read().lost == {"numba/index"}


def test_what_a_reader_changes_is_seen_only_once_it_is_written(ledger):
    before, contents = ledger.read(), ledger.read()
    contents.files.clear()
    contents.seals.clear()
    contents.new_files.clear()
    assert ledger.read() == before
    assert before.files.keys() == before.seals.keys() == before.new_files == {"numba/index"}


def test_a_neighbours_write_is_seen_whatever_its_size_and_time(ledger):
    ledger.amend(store="one")
    status = (file := ledger.workspace.path / "state.json").stat()
    Ledger(ledger.workspace).amend(store="two")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert file.stat().st_size == status.st_size
    assert ledger.read().store == "two"


def test_readers_share_what_is_recorded_of_each_file(ledger):
    first, second = ledger.read(), ledger.read()
    assert first.seals["numba/index"] is second.seals["numba/index"]
    [recorded], [scanned] = first.files, ledger.workspace.files.paths()
    assert recorded is scanned


def test_a_repair_beside_a_live_builder_leaves_its_work_to_be_sealed(ledger, tmp_path):
    workspace, sealed = ledger.workspace, ledger.read()
    ledger.settle(sealed, "1-snapshot", "store")
    builder = Ledger(Workspace.open(tmp_path, Key.of({}), frozenset()))
    assert builder.begin_build(builder.version)
    (staging := tmp_path / "staging/numba").mkdir(parents=True)
    (workspace.cache / "numba/index").rename(staging / "index")
    assert ledger.check(anything)

    files = {"numba/index": workspace.files.look("numba/index", staging.parent)}
    manifest = SimpleNamespace(
        **msgspec.structs.asdict(sealed) | {"checkouts": [], "holds_data": False}
    )
    arrival = Arrival(staging.parent, files, manifest, "1-snapshot", "store")
    assert Intake(ledger).take_in(arrival) is Outcome.DONE

    (workspace.cache / "numba/new").write_text("code")
    assert builder.seal(Work(), anything) is Outcome.DONE
    assert builder.read().files.keys() == {"numba/index", "numba/new"}
    builder.workspace.close()
