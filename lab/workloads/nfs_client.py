"""One of two NFS clients under `nfs-lab`. They meet through $MEET, which is not on NFS."""

import os
import time
from pathlib import Path

from warmstart.store import open_store
from warmstart.store.interface import Missing

NODE, MEET = int(os.environ["NODE"]), Path(os.environ["MEET"])
store = open_store(f"{os.environ['NFS']}/objects")


def meet(name):
    (MEET / f"{name}.{NODE}").touch()
    give_up = time.monotonic() + 300
    while f"{name}.{3 - NODE}" not in os.listdir(MEET):
        assert time.monotonic() < give_up, f"the other client has not come to {name}"
        time.sleep(0.005)


def read(name):
    try:
        return b"".join(store.get(name))
    except Missing:
        return None


def names(folder):
    return {item.name for item in store.list(folder)}


# Client 2 has just been told "no such file". It must see each change at its very next look.
for number in range(15):
    folder = f"v1/{number // 3}"
    name = f"{folder}/{number}"
    if NODE == 2:
        assert (read(name), str(number) in names(folder)) == (None, False)
    else:
        store.put(f"{folder}/other", [b"a change just before"])
    for content in (b"first", b"replaced"):
        meet(f"{number}-before-{content.decode()}")
        if NODE == 1:
            store.put(name, [content])
        meet(f"{number}-after-{content.decode()}")
        if NODE == 2:
            time.sleep(0.25)  # NFS 3 tells no change within one tick of the server's clock
            assert str(number) in names(folder), number
            assert read(name) == content, number

wins = []
for number in range(20):
    meet(f"race-{number}")
    wins.append(store.create(f"races/{number}", b"%d" % NODE))
meet("raced")
assert wins == [read(f"races/{number}") == b"%d" % NODE for number in range(20)]

# A file that is removed in mid-read gives its old content, or a miss; never an error.
if NODE == 1:
    store.put("big", [bytes(8 << 20)])
meet("written")
chunks = store.get("big")
first = next(chunks)
meet("opened")
if NODE == 1:
    chunks.close()
    store.delete("big")
meet("removed")
if NODE == 2:
    try:
        assert first + b"".join(chunks) == bytes(8 << 20)
    except Missing:
        print("a miss in mid-read")
print("consistent")
