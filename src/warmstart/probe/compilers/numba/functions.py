"""The source digest of a Numba function: what it calls, what it freezes, and what extends Numba."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from typing import Any

from ... import supervisor
from ...sources import Walk, is_a, is_own

# Whether each entry of Numba's registries is the program's, by id. There are thousands.
_is_extension: dict[int, tuple[bool, object]] = {}


def function_digest(function: Any, options: object, *, is_cached: bool = True) -> str:
    importlib.import_module("numba.core.entrypoints").init_all()  # as a compile does first
    walk = Walk(_parts)
    checks_bounds = sys.modules["numba.core.config"].BOUNDSCHECK
    walk.add((function.__module__, function, options, checks_bounds))
    for name, code in _extensions():
        if name:
            walk.when(name, code)
        else:
            walk.add(code)
    digest = walk.digest(always=True)
    if is_cached and not walk.is_sure:
        supervisor.tell("unsure", what="numba")
    return digest


def _extensions() -> Iterator[tuple[str, object]]:
    """Overloads, lowerings and data models, each with the name by which code would use it."""
    typing = sys.modules["numba.core.typing.templates"].builtin_registry
    lowering = sys.modules["numba.core.imputils"].builtin_registry
    boxing = sys.modules["numba.core.pythonapi"]
    entries = [
        *((template, getattr(template, "key", None)) for template in typing.functions),
        *((template, getattr(template, "_attr", None)) for template in typing.attributes),
        *((t, value) for value, kind in typing.globals for t in getattr(kind, "templates", ())),
        *(entry[:2] for entry in (*lowering.functions, *lowering.getattrs, *lowering.setattrs)),
        *((entry[0], None) for entry in (*lowering.casts, *lowering.constants)),
    ]
    tables = [
        sys.modules["numba.core.typing.typeof"].typeof_impl.registry,
        sys.modules["numba.core.datamodel"].default_manager._handlers,
        *(each.functions for each in (boxing._boxers, boxing._unboxers, boxing._reflectors)),
    ]
    for code, subject in (*entries, *((each, None) for table in tables for each in table.values())):
        if id(code) not in _is_extension:
            _is_extension[id(code)] = is_own(code), code
        if _is_extension[id(code)][0]:
            yield _name(subject), (code, getattr(code, "_jit_options", None))


def _name(subject: object) -> str:
    """Empty for what code can use without naming it, such as an operator."""
    if getattr(subject, "__module__", "") in ("_operator", "builtins"):
        return ""
    name = subject if isinstance(subject, str) else getattr(subject, "__name__", "")
    return name if name.isidentifier() and not name.startswith("__") else ""


def _parts(value: Any) -> object:
    """Most of Numba's objects also hold what they have compiled, and a random id."""
    bases = type(value).__mro__
    kinds = {each.__name__ for each in bases if str(each.__module__).startswith("numba.")}
    if is_a(value, sys.modules["numpy"].ndarray) and (fields := value.dtype.names):
        return repr(value.dtype), *(value[name] for name in fields)  # without the padding
    if "_DispatcherBase" in kinds:
        signatures = () if value._can_compile else tuple(map(str, value.nopython_signatures))
        pipeline = getattr(getattr(value, "_compiler", None), "pipeline_class", None)
        return value.py_func, _sorted(value.targetoptions), value.locals, signatures, pipeline
    if "DUFunc" in kinds:
        inner = value._dispatcher
        return inner.py_func, _sorted(inner.targetoptions), value._frozen and tuple(value.types)
    if "GUFunc" in kinds:
        builder = value.gufunc_builder
        return builder.py_func, _sorted(builder.targetoptions), value.signature
    if "CFunc" in kinds:
        compiler = value._compiler
        return value._pyfunc, str(value._sig), _sorted(compiler.targetoptions), compiler.locals
    if "_Intrinsic" in kinds:
        return (value._defn,)
    if "StencilFunc" in kinds:
        return value.kernel_ir.func_id.func, value.mode, value.options
    if "JitClassType" in kinds:
        cls = value.class_type
        return cls.jit_methods, cls.jit_props, cls.jit_static_methods, cls.struct
    if "Type" in kinds:
        return type(value), getattr(value, "dispatcher", None) or value.name.partition("#")[0]
    return None


def _sorted(options: dict[str, object]) -> object:
    return tuple(sorted(options.items()))
