"""Checks every hook against the source of a year of releases, and installs none of them.

    .venv/bin/python lab/releases.py [--fetch] [PACKAGE...]

It downloads each wheel once, and keeps its Python files under .envs/sources. A target is rebuilt
from its source as a function with that signature, and judged as the probe judges the real one.
"""

import argparse
import ast
import functools
import importlib
import os
import pkgutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from cluster import ROOT
from warmstart import probe
from warmstart.probe import hooks

# By package and distribution: the last patch of each minor release, and those that vLLM pins.
RELEASES = {
    (
        "vllm",
        "vllm",
    ): """0.11.0 0.11.1 0.11.2 0.12.0 0.13.0 0.14.1 0.15.1 0.16.0 0.17.1 0.18.1 0.19.1
        0.20.2 0.21.0 0.22.1 0.23.0 0.24.0 0.25.1 0.26.0 0.27.1 0.28.0 0.29.0 0.30.0 0.31.0 0.32.0
        0.33.0 0.34.0 0.35.0 0.36.0""",
    ("torch", "torch"): "2.8.0 2.9.1 2.10.0 2.11.0 2.12.1 2.13.0 2.14.1 2.15.0 2.16.0",
    ("triton", "triton"): "3.4.0 3.5.1 3.6.0 3.7.1 3.8.0 3.9.0",
    ("flashinfer", "flashinfer-python"): """0.5.3 0.6.1 0.6.4 0.6.8.post1 0.6.12 0.6.14 0.6.16.post3
        0.6.18.post1 0.7.0.post1 0.7.6.post1 0.7.8""",
    ("cutlass", "nvidia-cutlass-dsl-libs-base"): "4.4.2 4.5.3",
    ("cutlass", "nvidia-cutlass-dsl-libs-core"): "4.6.3 4.7.1 4.8.1 4.9.0",
    ("tilelang", "tilelang"): "0.1.9 0.1.12 0.1.16",
    ("sglang", "sglang"): "0.5.18 0.5.19 0.5.21 0.5.23 1.0.1",
    ("jax", "jax"): "0.7.2 0.8.3 0.9.2 0.10.2 0.11.2",
    ("numba", "numba"): "0.61.2 0.62.1 0.63.1 0.64.0 0.65.1 0.66.0 0.67.0 0.68.1",
    ("flydsl", "flydsl"): "0.5.0",
    ("humming", "humming-kernels"): "0.1.18",
}


class Release(NamedTuple):
    package: str
    distribution: str
    version: str

    def __str__(self):
        return f"{self.package} {self.version}"

    @functools.cache  # noqa: B019
    def source(self):
        """The folder that holds its package."""
        folder = ROOT / ".envs/sources" / f"{self.distribution}-{self.version}"
        if not folder.exists():
            _download(f"{self.distribution}=={self.version}", folder)
        found = folder.rglob(f"{self.package}/__init__.py")
        return min(found, key=lambda path: len(path.parts)).parent.parent


def releases():
    return [Release(*name, each) for name, listed in RELEASES.items() for each in listed.split()]


def _download(requirement, folder):
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        options = (
            "--quiet --quiet --no-cache-dir --no-deps --only-binary=:all: --python-version=3.12"
        )
        pip = [sys.executable, "-m", "pip", "download", *options.split(), "--dest", scratch]
        # Nothing is installed, so the constraints on what may be do not apply.
        subprocess.run(
            [*pip, requirement], env=os.environ | {"PIP_CONSTRAINT": os.devnull}, check=True
        )
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(
                f"{scratch}/source", [n for n in wheel.namelist() if n.endswith(".py")]
            )
        os.rename(f"{scratch}/source", folder)


@functools.cache
def all_hooks():
    for module in pkgutil.walk_packages(probe.__path__, f"{probe.__name__}."):
        importlib.import_module(module.name)
    return hooks.declared


def faults(release):
    """What the probe would report of its hooks there."""
    for hook in all_hooks():
        if hook.module.startswith(f"{release.package}.") and not hook.is_past(release.version):
            for fault in _check(hook, release):
                yield f"{hook.kind.value} {hook.module}.{hook.targets[0].name}: {fault}"


def _check(hook, release):
    for target in hook.targets:
        if node := _find(release.source(), hook.module, target.name):
            with mock.patch.object(hooks, "_tell_once") as drifted:
                try:
                    hooks._Fitted(hook, target, _with_signature(node))
                except hooks._Misfit as misfit:
                    return [str(misfit)]
            return [told.args[0].reason for told in drifted.call_args_list]
    return ["it is not there"] if hook.is_for(release.version) else []


@functools.cache
def _parse(root, module):
    """Its statements, and the package that its relative imports start from."""
    path = root.joinpath(*module.split("."))
    for file, package in (
        (path / "__init__.py", module),
        (path.with_suffix(".py"), module.rpartition(".")[0]),
    ):
        if file.exists():
            return [*_flatten(ast.parse(file.read_bytes()).body)], package
    return [], ""


def _flatten(statements):
    for each in statements:
        if isinstance(each, ast.If | ast.Try):
            yield from _flatten([*each.body, *each.orelse])
        else:
            yield each


def _find(root, module, name):
    """The definition of `function` or `Class.method`, through imports and base classes."""
    statements, package = _parse(root, module)
    first, dot, method = name.partition(".")
    for node in reversed(statements):
        if isinstance(node, ast.FunctionDef) and node.name == name:
            return node
        if isinstance(node, ast.ClassDef) and node.name == first:
            own = [each for each in node.body if getattr(each, "name", None) == method]
            bases = [ast.unparse(base).partition("[")[0] for base in node.bases]
            inherited = (_find(root, module, f"{base}.{method}") for base in bases)
            return own[-1] if own else next(filter(None, inherited), None)
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            if (alias.asname or alias.name) == first:
                origin = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                return _find(root, origin, alias.name + dot + method)
    return None


def _with_signature(node):
    arguments = node.args
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    arguments.defaults = [ast.Constant(None) for _ in arguments.defaults]
    arguments.kw_defaults = [each and ast.Constant(None) for each in arguments.kw_defaults]
    function = eval(f"lambda {ast.unparse(arguments)}: None")
    if node.returns:
        function.__annotations__["return"] = ast.unparse(node.returns)
    return function


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("packages", nargs="*", metavar="PACKAGE")
    parser.add_argument("--fetch", action="store_true", help="only download")
    args, status = parser.parse_args(), 0
    if unknown := {*args.packages} - {package for package, _ in RELEASES}:
        parser.error(f"no releases are listed for {', '.join(sorted(unknown))}")
    for release in (
        each for each in releases() if each.package in (args.packages or [each.package])
    ):
        if args.fetch:
            release.source()
            continue
        found = [*faults(release)]
        print(f"{release}: {'all hooks fit' * (not found)}", *found, sep="\n  ", flush=True)
        status |= bool(found)
    return status


if __name__ == "__main__":
    sys.exit(main())
