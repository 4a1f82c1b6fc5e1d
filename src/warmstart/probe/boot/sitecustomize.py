# Python imports this at start-up, because warmstart puts its directory first on PYTHONPATH.
# It loads the probe from the directory above, which need not be importable here, and then the
# sitecustomize that it hides. Any interpreter may run it, so it keeps to the oldest syntax.
import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]

if sys.hexversion >= 0x03090000 and "_warmstart_probe" not in sys.modules:
    _package = sys.modules["_warmstart_probe"] = type(sys)("_warmstart_probe")
    _package.__path__ = [os.path.dirname(_here)]
    __import__("_warmstart_probe.startup", fromlist=["begin"]).begin()

# If there is no other, this raises the very ImportError that the site module expects and ignores.
_self = sys.modules.pop("sitecustomize")  # held, since Python 2 empties a module that is dropped
__import__("sitecustomize")
