"""Compile once, start warm everywhere.

The `warmstart` command and `warmstart.Cache` are the public interface. All modules are private.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from warmstart.cache import Cache
else:

    def __getattr__(name: str) -> object:
        """Imported on first use, so that the command does not pay for it."""
        if name != "Cache":
            raise AttributeError(f"module 'warmstart' has no attribute {name!r}")
        from warmstart.cache import Cache

        return Cache


__all__ = ["Cache"]
