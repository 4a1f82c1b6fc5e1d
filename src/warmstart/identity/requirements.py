"""Which installed files are public: those of the frameworks, and of all that they require."""

import contextlib
import re
from pathlib import Path

from warmstart.identity.interpreter import normalised
from warmstart.probe.catalogue import COMPILERS
from warmstart.probe.program import distributions

_requirements = re.compile(r"^Requires-Dist: *([\w.-]+)", re.MULTILINE).findall
_sources = re.compile(r"^([^,\n]+\.py),", re.MULTILINE).findall
_FRAMEWORKS = {f"{name}/__init__.py" for name in COMPILERS}


def public_sources(path: list[str]) -> list[str]:
    """The Python files among them, for an interpreter with that `sys.path`."""
    files: dict[str, list[str]] = {}
    requires: dict[str, list[str]] = {}
    wanted = []
    for entry, folder in distributions(path):
        name = normalised(entry.partition("-")[0])
        with contextlib.suppress(OSError, ValueError):
            if name not in files:
                sources = _sources(Path(folder, entry, "RECORD").read_text("utf-8"))
                requires[name] = _requirements(Path(folder, entry, "METADATA").read_text("utf-8"))
                files[name] = [f"{folder}/{each}" for each in sources]
                wanted += [name] if _FRAMEWORKS.intersection(sources) else []
    found = []
    while wanted:
        if (name := normalised(wanted.pop())) in files:
            found += files.pop(name)
            wanted += requires[name]
    return found
