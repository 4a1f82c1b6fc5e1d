"""Kernels for an H100, which Triton compiles without one. A result is the numbers in its IR."""

import json
import os
import re

import triton
from shop import pieces
from triton.backends.compiler import GPUTarget

hits, results, compiled = [], {}, {}
triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
for name in os.environ["PIECES"].split():
    constants = pieces.CONSTANTS.get(name, {})
    signature = {"out": "*i32", **dict.fromkeys(constants, "constexpr")}
    source = triton.compiler.ASTSource(getattr(pieces, name), signature, constants)
    code = triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ttir"]
    results[name] = re.findall(r"arith.constant (-?\d+)", code)
    compiled[name] = int(not hits.pop())
print(json.dumps({"results": results, "compiled": compiled}))
