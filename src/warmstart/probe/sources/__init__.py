"""The source digest: a hash of the program's own code and constants that a compile can read.

The compilers' keys leave some of that out, and a shared cache would carry the stale code to every
host. So their hooks add this digest to the key.
"""

from .ownership import is_a, is_framework, is_own, namespace, own_code
from .walk import Walk

__all__ = ["Walk", "is_a", "is_framework", "is_own", "namespace", "own_code"]
