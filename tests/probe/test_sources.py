"""The source digest changes with what `entry` can reach, and with nothing else."""

import subprocess
import sys

import pytest

DIGEST = """
import main
from warmstart.probe.sources import Walk
walk = Walk(lambda value: None)
walk.add(main.entry)
print(walk.digest())
"""
# Each has an @, which stands for the number that is edited. `other.py` follows the dashes.
READ = {
    "closure": "def make(n): return lambda: n\nentry = make(@)",
    "default": "def entry(*, n=@): return n",
    "partial": "import functools\nf = functools.partial(pow, @)\ndef entry(): return f(2)",
    "cached": "import functools\nf = functools.cache(lambda: @)\ndef entry(): return f()",
    "decorated": """import contextlib
@contextlib.contextmanager
def f(): yield @
def entry(): return f()""",
    "dispatch": """import functools
f = functools.singledispatch(lambda x: 0)
f.register(int, lambda x: @)
def entry(): return f(1)""",
    "property": "class C:\n n = property(lambda self: @)\ndef entry(): return C().n",
    "setter": """class C:
 n = property(None, lambda self, _: print(@))
def entry(): C().n = 1""",
    "inherited": "class B:\n def f(self): return @\nclass C(B): pass\ndef entry(): return C().f()",
    "operator": "class C:\n def __neg__(self): return @\nc = C()\ndef entry(): return -c",
    "slots": "class C: __slots__ = 'n',\nc = C(); c.n = @\ndef entry(): return c.n",
    "dataclass": """import dataclasses
C = dataclasses.make_dataclass('C', [('n', int, @)])
c = C()
def entry(): return c.n""",
    "registry": "table = {'f': lambda: @}\ndef entry(): return table['f']()",
    "set": "sizes = {'a', 'b', @}\ndef entry(): return sizes",
    "attribute": "import other\ndef entry(): return other.N\n---\nN = @",
    "reflection": "import other\ndef entry(name): return getattr(other, name)\n---\nN = @",
    "late import": "import other\ndef entry():\n from other import N\n return N\n---\nN = @",
    "import by name": """import importlib, other
def entry(): return importlib.import_module('other').N\n---\nN = @""",
    "variable": "import os\nos.environ['N'] = '@'\ndef entry(): return os.environ['N']",
    "proxy": "import types\nt = types.MappingProxyType({'n': @})\ndef entry(): return t['n']",
    "view": "sizes = {'n': @}.values()\ndef entry(): return max(sizes)",
    "local": "import threading\ns = threading.local(); s.n = @\ndef entry(): return s.n",
    "context": """import contextvars
n = contextvars.ContextVar('n'); n.set(@)
def entry(): return n.get()""",
    "log level": """import logging
log = logging.getLogger('shop'); log.setLevel(@)
def entry(): return log.level""",
    "pattern": "import re\np = re.compile('@')\ndef entry(x): return p.match(x)",
    "weak": """import weakref
def f(): return @
table = weakref.WeakValueDictionary(f=f)
def entry(): return table['f']()""",
    "vocabulary": "words = {str(i): [i + @] for i in range(300_000)}\ndef entry(): return words",
    "name in a constant": """import other
NAME = 'N'
def find(module): return getattr(module, NAME)
def entry(): return find(other)\n---\nN = @""",
    "variable by a helper": """import os
os.environ['SIZE'] = '@'
def read(name): return os.getenv(name)
def entry(): return read('SIZE')""",
    "monkeypatch": "import os\nos.path.size = lambda: @\ndef entry(): return os.path.size()",
    "own pickling": """class C(dict):
 def __getstate__(self): raise SystemExit('it was called')
c = C(n=@); c.name = 'c'
def entry(): return c['n']""",
    "on Python's module": "import math\nmath.tau = @\ndef entry(): return math.tau",
    "remembered": """import functools, sys
read = functools.cache(lambda: sys.stdin.size)
sys.stdin = type('S', (), {'size': @}); read(); sys.stdin = None
def entry(): return read()""",
    "module's property": """import other
def entry(): return other.N\n---\nimport sys, types
sys.modules[__name__].__class__ = type('M', (types.ModuleType,), {'N': property(lambda _: @)})""",
    "generated": "exec('def entry(): return @')",
}
UNREAD = {
    "comment": "def entry():\n # @\n return 1",
    "docstring": "def entry():\n '@'\n return 1",
    "lines": "exec('\\n' * @ + 'def entry(): return 1')",
    "neighbour": "def f(): return @\ndef entry(): return 1",
    "attribute": "import other\ndef entry(): return other.N\n---\nN = 1\nM = @",
    "method": "class C:\n def f(s): return 1\n def g(s): return @\ndef entry(): return C().f()",
    "field": """import argparse
args = argparse.Namespace(size=1, lr=@)
def entry(): return args.size""",
    "order": "words = {*'abcdefgh'}; n = @\ndef entry(x): return x in words or x in {'p', 'q'}",
    "cycle": "a = []; a.append(a); n = @\ndef entry(): return a, entry",
    "generator": "from random import randint; n = @\ndef entry(): return randint(0, 1)",
    "lock": "import threading\nlock = threading.Lock(); n = @\ndef entry(): return lock",
    "port": "import os\nos.environ['MY_PORT'] = '@'\ndef entry(): return os.environ['MY_PORT']",
    "lazy proxy": """class Lazy:
 __class__ = property(lambda self: exit('it was woken'))
lazy = Lazy(); n = @
def entry(): return lazy""",
    "lazy module": """import importlib.util as util
spec = util.find_spec('other'); spec.loader = util.LazyLoader(spec.loader)
other = util.module_from_spec(spec); spec.loader.exec_module(other); n = @
def entry(): return other.f()\n---\nexit('it was woken')""",
    "logger": """import logging
log = logging.getLogger('app'); logging.getLogger('other@')
def entry(): log.debug('here')""",
}


def digest(folder, source, number, seed):
    """In a folder and with a hash seed of its own."""
    (folder := folder / seed).mkdir()
    for name, text in zip(["main.py", "other.py"], source.split("\n---\n"), strict=False):
        lines = [line[:1] + line[1:].replace("@", number) for line in text.splitlines()]
        (folder / name).write_text("\n".join(lines))
    command, env = [sys.executable, "-c", DIGEST], {"PYTHONHASHSEED": seed}
    found = subprocess.check_output(command, cwd=folder, env=env).strip()
    assert found
    return found


@pytest.mark.parametrize("source", READ.values(), ids=READ)
def test_an_edit_that_can_be_read_changes_it(tmp_path, source):
    first, again, edited = (digest(tmp_path, source, *each) for each in ("11", "12", "23"))
    assert first == again != edited


@pytest.mark.parametrize("source", UNREAD.values(), ids=UNREAD)
def test_any_other_edit_leaves_it(tmp_path, source):
    assert digest(tmp_path, source, "1", "1") == digest(tmp_path, source, "2", "2")
