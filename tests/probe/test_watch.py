"""A watch is in doubt once the code that it covers reads what the digest lacks."""

import subprocess
import sys

import pytest

WATCH = """
import main
from warmstart.probe.sources import Walk, Watch
walk = Walk(lambda value: None)
walk.add(main.entry)
walk.digest()
with Watch() as watch:
    watch.cover(walk)
    open("other.py").close()  # as the compiler itself may
    main.entry()
print(watch.doubt)
"""
PRELUDE = """import ctypes, decimal, importlib, logging, os, pathlib, random, subprocess, sys
import time, xxhash
LARGE, LIBC, OPEN = bytearray(64_000_001), ctypes.CDLL(None), open("main.py")"""
OUTSIDE = {
    "open('other.py').read()": "a file, in `entry`",
    "pathlib.Path('other.py').read_text()": "a file",
    "os.listdir()": "what `listdir` says",
    "os.path.exists('other.py')": "what `exists` says",
    "__import__('oth' + 'er'.lower())": "the module other",
    "importlib.import_module('other')": "the module other",
    "os.environ.get('shop_'.upper() + 'RATE')": "a variable",
    "os.environ['API_TOKEN']": "a variable",
    "os.environ['MY_PORT']": "a variable",
    "subprocess.run('true')": "another process",
    "time.time()": "what `time` says",
    "os.getpid()": "what `getpid` says",
    "random.random()": "what `random` says",
    "random.randint(1, 6)": "what `randint` says",
    "sys.getrecursionlimit()": "what `getrecursionlimit` says",
    "decimal.Decimal(1) / 3": "what `Decimal` says",
    "LIBC.getpid()": "whatever a C library does",
    "OPEN.read()": "a file that was open",
    "xxhash.xxh64_hexdigest(b'')": "whatever `xxh64_hexdigest` does",
    "LARGE": "an array of over 64 MB",
}
WITHIN = [
    "os.environ['SIZE'], os.getenv('UNSET')",
    "open('log', 'a').close()",
    "time.perf_counter(), os.fspath('a'), print(end='', file=sys.stdout)",
    "importlib.import_module('fractions')",
    "logging.getLogger().warning('here', stack_info=True)",
]


def doubt(folder, expression):
    (folder / "main.py").write_text(f"{PRELUDE}\ndef entry(): return {expression}")
    (folder / "other.py").touch()
    env = {"SIZE": "1", "API_TOKEN": "tok-0123456789", "MY_PORT": "80", "PATH": "/usr/bin"}
    return subprocess.check_output([sys.executable, "-c", WATCH], cwd=folder, env=env, text=True)


@pytest.mark.parametrize("expression", OUTSIDE)
def test_a_read_from_outside_is_named(tmp_path, expression):
    assert doubt(tmp_path, expression).startswith(OUTSIDE[expression])


@pytest.mark.parametrize("expression", WITHIN)
def test_what_the_digest_covers_and_what_is_no_read(tmp_path, expression):
    assert doubt(tmp_path, expression) == "\n"
