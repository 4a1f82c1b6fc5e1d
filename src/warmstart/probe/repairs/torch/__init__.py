"""Repairs of PyTorch."""

from . import artifacts, batons, builds, scripts

__all__ = ["artifacts", "batons", "builds", "scripts"]
