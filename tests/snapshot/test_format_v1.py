"""What users stored with the first release must always open. Never regenerate the fixture."""

import shutil

from cluster import ROOT
from warmstart.identity.key import Key
from warmstart.snapshot.stored import Snapshots
from warmstart.store import open_store
from warmstart.store.lease import Claim, Lease

KEY = Key.of({"command": "python toy.py", "probe": "1"})


def test_a_v1_store_opens(tmp_path):
    store = open_store(str(shutil.copytree(ROOT / "tests/fixtures/store-v1", tmp_path / "store")))
    snapshots, lease = Snapshots(store, KEY.digest), Lease(store, KEY.digest, "test")

    [snapshot] = snapshots.list()
    download = snapshots.open(snapshot)
    download.unpack(tmp_path / "staging")

    assert download.manifest.factors == KEY.factors
    assert (tmp_path / "staging/vllm/artifact/kernel.py").read_text() == 'print("kernel")\n'
    assert lease.claim() is Claim.WON
    lease.release()
