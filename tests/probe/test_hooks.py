"""What a declared hook does when its own code fails, or its target is not as declared."""

import types

import pytest

from warmstart.probe import hooks, supervisor
from warmstart.probe.hooks import Kind
from warmstart.probe.messages import HookDrifted, HookFailed


@pytest.fixture
def told(monkeypatch):
    events = []
    monkeypatch.setattr(hooks, "declared", [])
    monkeypatch.setattr(supervisor, "tell", lambda told: events.append((type(told), told.reason)))
    hooks._tell_once.cache_clear()
    return events


def hooked(target, function, declaration="target(a, b) -> int", **options):
    hooks.hook(Kind.REPAIR, "library", declaration, **options)(function)
    module = types.SimpleNamespace(target=target)
    hooks._install(hooks.declared[-1], module)
    return module.target


def before(call):
    raise ValueError("a value of the program's")


def after(call):
    call()
    raise ValueError("a value of the program's")


@pytest.mark.parametrize("function", [before, after])
def test_the_target_runs_once_when_its_hook_fails(told, function):
    calls = []

    assert hooked(lambda a, b=2: calls.append(a) or a + b, function)(1) == 3
    assert calls == [1]
    assert told == [(HookFailed, "the hook raised ValueError")]


def test_the_targets_own_error_passes_through(told):
    calls = []

    with pytest.raises(ZeroDivisionError):
        hooked(lambda a, b: calls.append(a) or a // b, lambda call: call())(1, 0)
    assert (calls, told) == ([1], [])


def test_arguments_are_found_by_name_wherever_they_have_moved(told):
    target = hooked(lambda new, b, a=5: new + b * a, lambda call, a, b: call(b=b + a))

    assert (target(1, 2), target(1, a=3, b=2)) == (36, 16)
    assert told == [(HookDrifted, "it has a new parameter, new")]


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        (lambda a, b, new=0: 7, "it has a new parameter, new"),
        (lambda first, b: 7, "it has no parameter a"),
        (lambda a, b: 7.0, "it returns something new, float"),
    ],
)
def test_a_hook_that_replaces_the_result_gives_way_to_any_change(told, target, reason):
    assert hooked(target, lambda call, a: call() + 1, replaces=True)(1, 2) == 7
    assert told == [(HookFailed, reason)]
