"""Changes the target of every hook in the real frameworks, as a new release might.

$DRIFT is `renamed`, `parameter` or `result`. The target is changed before its hook is installed,
and its callers are changed to match: they fail unless the hook between them passes the change on.
The name of each target is added to the file $DRIFTED.
"""

import functools
import inspect
import os

from _warmstart_probe import hooks

install = hooks._install


class Novel:
    def __init__(self, content):
        self.content = content


def with_parameter(function):
    @functools.wraps(function)
    def target(*args, novel, **kwargs):
        return function(*args, **kwargs)

    old = inspect.signature(function)
    new = [*old.parameters.values(), inspect.Parameter("novel", inspect.Parameter.KEYWORD_ONLY)]
    target.__signature__ = old.replace(parameters=sorted(new, key=lambda each: each.kind))
    return target


def giving_parameter(function):
    return lambda *args, **kwargs: function(*args, **kwargs, novel=True)


def with_result(function):
    @functools.wraps(function)
    def target(*args, **kwargs):
        return Novel(function(*args, **kwargs))

    old = inspect.signature(function)
    if old.return_annotation is not old.empty:  # upstream would annotate no more than it does
        target.__signature__ = old.replace(return_annotation="Novel")
    return target


def taking_result(function):
    return lambda *args, **kwargs: function(*args, **kwargs).content


def change(owner, name, how, like=None):
    old = inspect.getattr_static(owner, name)
    is_bound = isinstance(old, (staticmethod, classmethod))
    function = old.__func__ if is_bound else old
    new = functools.wraps(like)(how(function)) if like else how(function)
    setattr(owner, name, type(old)(new) if is_bound else new)
    return function


def drift(hook, module):
    present = [each.name for each in hook.targets if hasattr(module, each.name.split(".")[0])]
    if not present:
        return install(hook, module)
    with open(os.environ["DRIFTED"], "a") as file:
        print(f"{hook.module}.{present[0]}", file=file)
    if os.environ["DRIFT"] == "renamed":
        hidden = {name: vars(module).pop(name) for name in {n.split(".")[0] for n in present}}
        install(hook, module)
        return vars(module).update(hidden)
    *above, name = present[0].split(".")
    owner = functools.reduce(getattr, above, module)
    target, caller = {
        "parameter": (with_parameter, giving_parameter),
        "result": (with_result, taking_result),
    }[os.environ["DRIFT"]]
    original = change(owner, name, target)
    install(hook, module)
    return change(owner, name, caller, like=original)


hooks._install = drift
