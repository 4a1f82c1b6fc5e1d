"""The source digest: a hash of all that a compile reads and the compiler's own key leaves out.

A shared cache would carry stale code to every host, so the compilers' hooks add this to the key.
A `Walk` hashes the objects that a compile can reach. A `Watch` then sees to it that the compile
read nothing else. If either is in doubt, the code is not cached.
"""

from .installed import edits_to
from .ownership import is_a, is_framework, is_own, namespace, own_code
from .patches import Patches, note_registration
from .walk import Translated, Walk
from .watch import Watch

__all__ = [
    "Patches",
    "Translated",
    "Walk",
    "Watch",
    "edits_to",
    "is_a",
    "is_framework",
    "is_own",
    "namespace",
    "note_registration",
    "own_code",
]
