"""What a check makes of a sealed file while a compiler on this host is writing."""

import pytest

from warmstart.identity.key import Key
from warmstart.probe.supervisor import WRITERS
from warmstart.workspace.directory import Workspace
from warmstart.workspace.ledger import Ledger
from warmstart.workspace.record import Work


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
