"""Wraps functions of a framework. One that has moved is reported, and the command goes on."""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

from . import supervisor
from .imports import after_import

Original = Callable[..., Any]
# Takes the function that it replaces, then that function's arguments.
Wrapper = TypeVar("Wrapper", bound=Callable[..., Any])

_DESCRIPTORS = (staticmethod, classmethod)

_package_folders: dict[str, list[str]] = {}


def load(files: Iterable[str], framework: ModuleSpec) -> None:
    _package_folders[framework.name] = list(framework.submodule_search_locations or ())
    for file in files:
        importlib.import_module(f".{file}", __package__)


def wraps(module: str, *names: str, optional: bool = False) -> Callable[[Wrapper], Wrapper]:
    """Put the decorated function around `module`'s `function` or `Class.method`.

    Of several names, the first that exists is taken. `optional` is for a repair that not every
    version needs, or a function that not every version has.
    """

    def missing() -> None:
        if not optional:
            supervisor.tell("unhooked", what=f"{module}.{names[0]}")

    def register(wrapper: Wrapper) -> Wrapper:
        def install(loaded: ModuleType) -> None:
            if not any(_replace(loaded, name, wrapper) for name in names):
                missing()

        if _exists(module):
            after_import(module, install)
        else:
            missing()
        return wrapper

    return register


def _exists(module: str) -> bool:
    """A module that was renamed is never imported, and its hook would be lost in silence."""
    package, *parts = module.split(".")
    if package not in _package_folders:
        return True
    paths = [os.path.join(folder, *parts) for folder in _package_folders[package]]
    return any(os.path.isdir(path) or os.path.exists(f"{path}.py") for path in paths)


def _replace(module: ModuleType, name: str, wrapper: Callable[..., Any]) -> bool:
    class_name, _, attribute = name.rpartition(".")
    owner = getattr(module, class_name, None) if class_name else module
    original = getattr(owner, attribute, None)
    if original is None:
        return False
    kind = type(vars(owner).get(attribute))
    if kind is classmethod:
        original = original.__func__

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, attribute, kind(replacement) if kind in _DESCRIPTORS else replacement)
    return True
