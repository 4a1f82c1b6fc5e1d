"""Compile once, start warm everywhere.

The `warmstart` command, `activate`, `Cache` and `ray.runtime_env` are the public interface.
"""

TYPE_CHECKING = False  # nothing is imported before `__main__` has set the path in order
if TYPE_CHECKING:
    from warmstart.activation import activate
    from warmstart.cache import Cache
else:

    def __getattr__(name: str) -> object:
        """Imported on first use, so that the command does not pay for it."""
        import importlib

        if module := {"Cache": "cache", "activate": "activation"}.get(name):
            return getattr(importlib.import_module(f"warmstart.{module}"), name)
        if name == "ray":
            return importlib.import_module("warmstart.ray")
        raise AttributeError(f"module 'warmstart' has no attribute {name!r}")


__all__ = ["Cache", "activate"]
