"""Runs `nvcc.main`. The probe gets another name here, so that it is not taken for a program."""

import importlib
import os
import sys
import types

_NAME = "_warmstart_nvcc"

sys.modules[_NAME] = package = types.ModuleType(_NAME)
package.__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
sys.exit(importlib.import_module(f"{_NAME}.nvcc").main(sys.argv[1], sys.argv[2:]))
