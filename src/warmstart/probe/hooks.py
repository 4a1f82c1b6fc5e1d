"""Declares hooks on a framework's private functions, and keeps them from harming the command.

    @hook(Kind.GATE, "jax._src.compiler", "_cache_read(module_name, cache_key) -> tuple")
    def _look_up(call: Call, cache_key: str) -> Any: ...

The declaration gives the target as the versions that we have read define it. The hook's own
parameters name the arguments that it reads, and `call()` runs the target with all that it was
given. Both are checked against the real function. A hook that does not fit is left out, and one
that fails is passed by: either way the supervisor is told, and the target runs as it would alone.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import os
import re
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from . import messages, stack, supervisor
from .imports import after_import
from .versions import as_numbers, installed, is_namesake

Function = TypeVar("Function", bound=Callable[..., Any])

_DECLARATION = re.compile(r"([\w.]+)\((.*)\)(?: -> (.+))?", re.DOTALL)
_words = re.compile(r"\w+").findall
_UNSET: Any = object()


class Kind(str, enum.Enum):
    """What is lost without a hook, and so what a run does then."""

    GATE = "gate"  # runs may each compile, and a cache outside the workspace goes unseen
    COMPILE = "compile"  # compiles go unseen
    KEY = "key"  # a compiler's key lacks its sources, so what it builds is not shared
    REPAIR = "repair"  # the framework's own fault is back
    SPEEDUP = "speed-up"  # only time

    @property
    def is_vital(self) -> bool:
        """Whether a strict run, or a proof, fails without it."""
        return self in (Kind.GATE, Kind.COMPILE, Kind.KEY)


_AROUND_COMPILES = Kind.GATE, Kind.COMPILE


class Target(NamedTuple):
    name: str  # `function` or `Class.method`
    parameters: frozenset[str]
    returns: frozenset[str]  # names of types; empty for anything


class Hook(NamedTuple):
    kind: Kind
    module: str
    targets: list[Target]  # the first that exists is taken
    since: str
    before: str
    replaces: bool
    is_optional: bool
    function: Callable[..., Any]

    @property
    def framework(self) -> str:
        """The package whose import installs it: `<probe>.<folder>.<framework>`."""
        return self.function.__module__[len(__package__ or "") :].split(".")[2]

    @property
    def reads(self) -> tuple[str, ...]:
        code = self.function.__code__
        return code.co_varnames[1 : code.co_argcount]

    def is_for(self, version: str) -> bool:
        """Whether that version of the module's package must have the target."""
        is_due = as_numbers(version) >= as_numbers(self.since) and not self.is_past(version)
        return is_due and not self.is_optional

    def is_past(self, version: str) -> bool:
        return bool(self.before) and as_numbers(version) >= as_numbers(self.before)


declared: list[Hook] = []
_folders: dict[str, list[str]] = {}


def hook(
    kind: Kind,
    module: str,
    *declarations: str,
    since: str = "0",
    before: str = "",
    replaces: bool = False,
    is_optional: bool = False,
) -> Callable[[Function], Function]:
    """`since` is the first version of the module's package that has the target, and `before` the
    first that has no use for the hook. If it `is_optional`, a build of any version may lack it.

    A hook that `replaces` the target's result with its own must know all of the target: a new
    parameter or a new type of result rules it out. Any other hook passes those through.
    """
    parts = [match.groups("") for each in declarations if (match := _DECLARATION.fullmatch(each))]
    targets = [Target(n, frozenset(_words(p)), frozenset(_words(r))) for n, p, r in parts]

    def declare(function: Function) -> Function:
        declared.append(Hook(kind, module, targets, since, before, replaces, is_optional, function))
        return function

    return declare


def install(framework: ModuleSpec) -> None:
    """Put each of its hooks in place as soon as the hook's module has been imported."""
    if framework.name in _folders:
        return
    _folders[framework.name] = list(framework.submodule_search_locations or ())
    hooks = [each for each in declared if each.framework == framework.name]
    # With none of these modules it may be another package of that name, which has no key to mend.
    is_known = any(exists(e.module) for e in hooks if e.module.startswith(f"{framework.name}."))
    if not is_known and is_namesake(framework.name):
        return
    for each in reversed(hooks):  # so that a compile is refused before any repair sets to work
        if each.before and each.is_past(installed(each.module) or "0"):
            continue
        if exists(each.module):
            after_import(each.module, functools.partial(_install, each))
        elif is_known or each.kind is not Kind.KEY:
            _report_missing(each)


class _Misfit(Exception):
    """The target is not as the hook needs it. The message says how."""


class _Fitted:
    """A hook, checked against the function that it wraps."""

    def __init__(self, hook: Hook, target: Target, original: Callable[..., Any]) -> None:
        import inspect

        self.hook, self.target, self.original = hook, target, original
        self.name = f"{hook.module}.{target.name}"
        signature = inspect.signature(original)
        named = [p for p in signature.parameters.values() if "VAR" not in p.kind.name]
        self.positions = {p.name: at for at, p in enumerate(named) if p.kind != p.KEYWORD_ONLY}
        self.defaults = {p.name: p.default for p in named if p.default is not p.empty}
        self.parameters = [p.name for p in named]
        if lost := [name for name in hook.reads if name not in self.parameters]:
            raise _Misfit(f"it has no parameter {lost[0]}")
        if new := [name for name in self.parameters if name not in target.parameters]:
            self.differs(f"it has a new parameter, {new[0]}")
        if signature.return_annotation is not signature.empty:
            promised = inspect.formatannotation(signature.return_annotation).strip("'")
            self.check_result({*_words(promised.replace("Optional", "None"))}, promised)

    def check_result(self, names: set[str], shown: str) -> None:
        known = {name.lower() for name in (*self.target.returns, "any")}
        if self.target.returns and known.isdisjoint(map(str.lower, names)):
            self.differs(f"it returns something new, {shown}")

    def differs(self, how: str) -> None:
        if self.hook.replaces:
            raise _Misfit(how)
        _tell_once(messages.HookDrifted(self.name, self.hook.kind.value, how))

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(self, args, kwargs)
        try:
            return self.hook.function(call, *map(call.argument, self.hook.reads))
        except Exception as error:
            if error is call.error:
                raise
            _report(self.hook, self.name, _reason(error))
        if call.result is not _UNSET:
            return call.result
        if call.error and not call.was_changed:
            raise call.error
        return self.original(*args, **kwargs)


class Call:
    """One call of a hook's target."""

    def __init__(self, fitted: _Fitted, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._fitted, self._args, self._kwargs = fitted, args, kwargs
        self.result: Any = _UNSET  # of the last run with the caller's own arguments
        self.error: Exception | None = None
        self.was_changed = False

    def __call__(self, /, **changed: Any) -> Any:
        """Run the target, with the caller's arguments but for those that are named."""
        args, kwargs = list(self._args), dict(self._kwargs)
        for name, value in changed.items():
            if (at := self._fitted.positions.get(name, len(args))) < len(args):
                args[at] = value
            else:
                kwargs[name] = value
        self.was_changed = bool(changed)
        original, may_compile = self._fitted.original, self._fitted.hook.kind in _AROUND_COMPILES
        try:
            result = (
                stack.call(original, *args, **kwargs) if may_compile else original(*args, **kwargs)
            )
        except Exception as error:
            self.error = error
            raise
        if not changed:
            self.result = result
        if self._fitted.target.returns:
            names = {"None"} if result is None else {t.__name__ for t in type(result).__mro__}
            self._fitted.check_result(names, type(result).__name__)
        return result

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: self.argument(name) for name in self._fitted.parameters}

    @property
    def more(self) -> dict[str, Any]:
        """What the target takes as `**kwargs`."""
        return {n: v for n, v in self._kwargs.items() if n not in self._fitted.parameters}

    def argument(self, name: str) -> Any:
        if (at := self._fitted.positions.get(name, len(self._args))) < len(self._args):
            return self._args[at]
        return self._kwargs[name] if name in self._kwargs else self._fitted.defaults[name]


def _install(hook: Hook, module: ModuleType) -> None:
    for target in hook.targets:
        class_name, _, attribute = target.name.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        if owner is not None and hasattr(owner, attribute):
            try:
                _replace(owner, attribute, hook, target)
            except Exception as error:
                _report(hook, f"{hook.module}.{target.name}", _reason(error))
            return
    _report_missing(hook)


def _replace(owner: Any, attribute: str, hook: Hook, target: Target) -> None:
    original, descriptor = getattr(owner, attribute), type(vars(owner).get(attribute))
    if descriptor is classmethod:
        original = original.__func__
    fitted = _Fitted(hook, target, original)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return fitted.run(args, kwargs)

    is_wrapped = descriptor in (staticmethod, classmethod)
    setattr(owner, attribute, descriptor(replacement) if is_wrapped else replacement)


def exists(module: str) -> bool:
    """A module that was renamed is never imported, and its hook would be lost in silence."""
    package, *parts = module.split(".")
    if package not in _folders:
        return True
    paths = [os.path.join(folder, *parts) for folder in _folders[package]]
    return any(os.path.isdir(path) or os.path.exists(f"{path}.py") for path in paths)


def _report_missing(hook: Hook) -> None:
    version = installed(hook.module)
    if hook.is_for(version) if version else not hook.is_optional:
        _report(hook, f"{hook.module}.{hook.targets[0].name}", "it is not there")


def _reason(error: Exception) -> str:
    """Not the message of just any error, which may quote the program's data."""
    return str(error) if isinstance(error, _Misfit) else f"the hook raised {type(error).__name__}"


def _report(hook: Hook, name: str, reason: str) -> None:
    _tell_once(messages.HookFailed(name, hook.kind.value, reason))
    if hook.kind.is_vital:
        supervisor.halt_if_strict(f"cannot hook {name} ({reason})")


@functools.lru_cache(maxsize=None, typed=True)
def _tell_once(message: messages.Message) -> None:
    with contextlib.suppress(OSError):  # the hook may have failed for want of a descriptor
        supervisor.tell(message)
