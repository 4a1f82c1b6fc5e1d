"""Run a script with PyTorch's portable cache: with_artifacts.py FILE SCRIPT.

It loads the file if there is one, and otherwise saves it at the end.
"""

import runpy
import sys
from pathlib import Path

import torch

file, sys.argv = Path(sys.argv[1]), sys.argv[2:]
if file.exists():
    torch.compiler.load_cache_artifacts(file.read_bytes())
runpy.run_path(sys.argv[0], run_name="__main__")
if not file.exists():
    file.write_bytes(torch.compiler.save_cache_artifacts()[0])
