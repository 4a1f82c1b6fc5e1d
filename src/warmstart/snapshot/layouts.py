"""The list of what may be published: the files of a known compiler, in its known layout."""

import re

from warmstart.probe.catalogue import CACHES

# A cache's folder may have a suffix, if it is for other factors than the key's.
_is_known = re.compile(
    "|".join(f"{cache.folder}(?:-[0-9a-f]{{12}})?/(?:{cache.layout})" for cache in CACHES),
    re.VERBOSE,
).fullmatch


def is_in_a_layout(path: str) -> bool:
    """Takes a path within a workspace's `cache/`."""
    return bool(_is_known(f"cache/{path}"))
