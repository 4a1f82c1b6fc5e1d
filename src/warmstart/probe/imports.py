"""Acts just before and just after the command imports a module, and leaves no trace on it.

Every Python process pays for this file, so it imports nothing that start-up has not loaded.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Runner = Callable[[Callable[[], None]], None]
    # Given a module's name: what is to run the module, if anything special.
    Surround = Callable[[str], Runner | None]

_before: dict[str, Callable[[ModuleSpec], None]] = {}
_after: dict[str, list[Callable[[ModuleType], None]]] = {}
_failed: Callable[[str, Exception], None]


def watch(surround: Surround, failed: Callable[[str, Exception], None]) -> None:
    """`failed` gets a module's name and an action's error. Unless it raises, the import goes on."""
    global _failed
    _failed = failed
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder(surround))


def before_import(name: str, action: Callable[[ModuleSpec], None]) -> None:
    _before[name] = action


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        _after.setdefault(name, []).append(action)


def awaited() -> list[str]:
    """The modules that have hooks, and have not been imported yet."""
    return list(_after)


def act(module: str, action: Callable[..., None], *arguments: object) -> None:
    """Within an import of that module, which an error of ours must not fail."""
    try:
        action(*arguments)
    except Exception as error:
        _failed(module, error)


class _Finder:
    def __init__(self, surround: Surround) -> None:
        self._surround = surround
        self._finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        runner = self._surround(name)
        if not (name in _before or name in _after or runner) or name in self._finding:
            return None
        self._finding.add(name)  # other finders delegate in the same way, and so back to this one
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._finding.discard(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec, runner)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec, runner: Runner | None) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._runner = runner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        self._spec.loader = module.__loader__ = self._loader
        if name in _before:
            act(name, _before[name], self._spec)
        if self._runner:
            self._runner(lambda: self._loader.exec_module(module))
        else:
            self._loader.exec_module(module)
        for action in _after.pop(name, ()):
            act(name, action, module)
