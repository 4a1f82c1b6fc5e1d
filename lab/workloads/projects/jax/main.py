import json
import os

import jax
from shop import pieces

PIECES = {"script": lambda x: x + 101, **pieces.ALL}  # script

events, results, compiled = [], {}, {}
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
for name, piece in PIECES.items():
    if name in os.environ["PIECES"].split():
        events.clear()
        results[name] = float(jax.jit(piece)(2.0))
        compiled[name] = events.count("/jax/compilation_cache/cache_misses")
print(json.dumps({"results": results, "compiled": compiled}))
