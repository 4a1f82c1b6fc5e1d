import json
import os

import numba
from numba.core import event
from shop import pieces

OFFSET = 101  # script


@numba.njit(cache=True)
def script(x):
    return x + OFFSET


results, compiled = {}, {}
for name, piece in {"script": lambda: script(2), **pieces.ALL}.items():
    if name in os.environ["PIECES"].split():
        with event.install_recorder("numba:run_pass") as passes:
            results[name] = float(piece())
        compiled[name] = len(passes.buffer)
print(json.dumps({"results": results, "compiled": compiled}))
