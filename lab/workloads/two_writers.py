"""One of two hosts that each write 300 entries and read the other's. They meet through $MEET."""

import json
import os
import time
from pathlib import Path

import warmstart

NODE, MEET = int(os.environ["NODE"]), Path(os.environ["MEET"])
OTHER = 3 - NODE


def value(node, number):
    return f"{node}-{number};" * 150


def meet(name):
    (MEET / f"{name}.{NODE}").touch()
    while f"{name}.{OTHER}" not in os.listdir(MEET):
        time.sleep(0.01)


wrong = 0
meet("opening")
with warmstart.Cache("two writers") as cache:
    for number in range(300):
        cache[NODE, number] = value(NODE, number)
        wrong += cache[NODE, number] != value(NODE, number)
        # Mostly a miss as yet, which an NFS client then remembers.
        wrong += cache.get((OTHER, number)) not in (None, value(OTHER, number))
meet("closed")
found = [cache.get((OTHER, number)) for number in range(300)]
wrong += sum(each not in (None, value(OTHER, number)) for number, each in enumerate(found))
print(json.dumps({"entries": {"lost": found.count(None), "wrong": wrong}}))
