"""Keys as they were before warmstart knew of some factors. Their snapshots serve strict runs."""

import re
from collections.abc import Mapping

from warmstart.identity.key import Factors

# In a manifest. One with a lower number was published with no regard to what is listed here.
KEY_RULES = 1

_is_later = re.compile(
    "gpu-slice|accelerator-partition|env:(?:AITER|MIOPEN|HIPBLASLT|HUMMING)_.*"
).fullmatch
# These were factors until their caches were moved into the workspace.
_MOVED_LATER = ("SGLANG_JIT_CACHE_DIR", "SGLANG_DG_CACHE_DIR", "SGLANG_CUTE_AOT_CACHE_DIR")


def factors(now: Factors, environ: Mapping[str, str]) -> Factors:
    kept = {name: value for name, value in now.items() if not _is_later(name)}
    return kept | {f"env:{name}": environ[name] for name in _MOVED_LATER if name in environ}
