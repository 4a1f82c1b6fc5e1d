"""Makes a store large."""

import msgspec

from warmstart.identity.key import Key
from warmstart.identity.pointers import announce
from warmstart.snapshot.index import Index
from warmstart.snapshot.manifest import digest, encode_head
from warmstart.snapshot.stored import Snapshots
from warmstart.store import open_store


def fill(cluster, count):
    """Add copies of its snapshot under other keys, each with 200 packages and its pointers."""
    store = open_store(str(cluster.store))
    snapshots = Snapshots(store, cluster.snapshots()[0].parent.name)
    download = snapshots.open(snapshots.list()[0])
    manifest, body = download.manifest, b"".join(list(download.verified_bytes())[1:])
    packages = {f"package:library-{number}": "1.2.3" for number in range(200)}
    for number in range(count):
        own = packages | {"key:n": str(number)}
        copy = msgspec.structs.replace(
            manifest,
            key=Key.of(own).digest,
            generation=1,
            factors=manifest.factors | own,
            programs={name: each | own for name, each in manifest.programs.items()},
        )
        head = encode_head(copy, None)
        (folder := cluster.store / "v1/snapshots" / copy.key).mkdir()
        (folder / f"1-{digest(head)}").write_bytes(head + body)
        announce(Index(store), copy, ())
