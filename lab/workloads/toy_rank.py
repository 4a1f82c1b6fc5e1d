"""The toy compiler, as a rank that has formed a group: $GROUP is ADDRESS RANK SIZE."""

import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

from _warmstart_probe import groups

address, rank, size = os.environ["GROUP"].split()
groups.announce(address, int(rank), int(size))
world = SimpleNamespace(size=lambda: int(size))
sys.modules["torch.distributed"] = SimpleNamespace(GroupMember=SimpleNamespace(WORLD=world))
runpy.run_path(str(Path(__file__).with_name("toy.py")))
