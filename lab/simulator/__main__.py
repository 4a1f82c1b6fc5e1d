"""PYTHONPATH=lab python -m simulator [--first N] [--seeds N] [--trace]"""

import argparse
import os
import sys
import time
from collections import Counter

from simulator.clock import Violation
from simulator.fleet import Fleet

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("--first", type=int, default=0)
parser.add_argument("--seeds", type=int, default=1000)
parser.add_argument("--trace", action="store_true", help="print every event")
args = parser.parse_args()
if os.environ.get("PYTHONHASHSEED") != "0":  # so that sets are in the same order each time
    os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})

began, totals = time.monotonic(), Counter(failed=0)
for seed in range(args.first, args.first + args.seeds):
    fleet = Fleet(seed, trace=args.trace)
    try:
        fleet.simulate()
    except Violation as violation:
        totals["failed"] += 1
        print(f"seed {seed}: {violation} ({', '.join(fleet.faults) or 'no fault'})", flush=True)
    totals.update(seeds=1, runs=len(fleet.runs), faults=len(fleet.faults), events=fleet.events)
print(*(f"{count:,} {name}" for name, count in totals.items()), sep=", ", end="")
print(f", in {time.monotonic() - began:.0f} s")
sys.exit(totals["failed"] > 0)
