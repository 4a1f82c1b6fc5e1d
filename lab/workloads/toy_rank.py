"""The toy compiler, as a rank that has formed a group: $GROUP is ADDRESS RANK SIZE.

With $ARRIVALS, a file, it waits for the other ranks at each start, as `init_process_group` does.
"""

import os
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from _warmstart_probe import groups

address, rank, size = os.environ["GROUP"].split()
groups.announce(address, int(rank), int(size))
if arrivals := os.environ.get("ARRIVALS"):
    with Path(arrivals).open("a") as file:
        print(rank, file=file)
    while len(ranks := Path(arrivals).read_text().split()) < ranks.count(rank) * int(size):
        time.sleep(0.02)
world = SimpleNamespace(size=lambda: int(size))
sys.modules["torch.distributed"] = SimpleNamespace(GroupMember=SimpleNamespace(WORLD=world))
runpy.run_path(str(Path(__file__).with_name("toy.py")))
