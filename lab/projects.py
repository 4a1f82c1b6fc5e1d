"""Edits the small projects in `workloads/projects`, and compares warmstart with stock.

    projects.py FRAMEWORK [--edits N] [--seed N]

A project has *pieces*, each of which compiles one thing. Each piece depends on one number of three
digits, somewhere in the project, on a line that ends with the piece's name in a comment.
"""

import argparse
import random
import re
import shutil
from collections import Counter

from cluster import WARMSTART, WORKLOADS, Cluster, environment
from warmstart.probe.catalogue import DEFAULTS

_LINE = re.compile(r"^(.*?)( [-+*] )?\b(\d{3})\b(.*(?:#|//) (\w+))$", re.MULTILINE)
PLACES = ("beside", "site-packages", "editable", "zip")
# As `pip install --editable` leaves it: a finder, and nothing on the path.
_EDITABLE = """import importlib.machinery, sys
class Finder:
    def find_spec(name, path, target=None):
        if name == "shop":
            return importlib.machinery.PathFinder.find_spec(name, [{folder!r}])
sys.meta_path.append(Finder)
"""


class Project:
    def __init__(self, cluster, framework, programs):
        source = WORKLOADS / "projects" / framework
        found = sorted(p for p in source.rglob("*.*") if p.suffix in (".py", ".cpp", ".h"))
        self.files = {str(path.relative_to(source)): path.read_text() for path in found}
        self.pieces = sorted({m[5] for text in self.files.values() for m in _LINE.finditer(text)})
        self.place = PLACES[0]
        self.warmstart, self.options = WARMSTART, []
        self.kept = cluster.host()  # where stock keeps its caches
        self._cluster, self._folder = cluster, cluster.shared / "project"
        path = f"{self._folder}/site-packages:{self._folder}/shop.zip"
        self._env = {"PATH": f"{programs}:{cluster.env['PATH']}", "PYTHONPATH": path}
        self._env["JAX_PLATFORMS"] = "cpu"

    def edit(self, piece, number=None, operator=None):
        """Returns the name of the file. An operator is changed only where there is one."""

        def edited(line):
            start, between, old, end, name = line.groups("")
            if name != piece:
                return line[0]
            between = f" {operator} " if between and operator else between
            return f"{start}{between}{number or old}{end}"

        for name, text in self.files.items():
            if any(line[5] == piece for line in _LINE.finditer(text)):
                self.files[name] = _LINE.sub(edited, text)
                return name
        raise KeyError(piece)

    def comment(self, name):
        """It moves every line of the file."""
        self.files[name] = f"{'#' if name.endswith('.py') else '//'} A remark.\n{self.files[name]}"

    def check_out(self):
        shutil.rmtree(self._folder, ignore_errors=True)
        packages = self._folder / ("." if self.place == "beside" else self.place)
        finder = _EDITABLE.format(folder=str(self._folder / "editable"))
        for name, text in {**self.files, "site-packages/sitecustomize.py": finder}.items():
            path = (packages if name.startswith("shop/") else self._folder) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        if self.place == "zip":
            shutil.make_archive(self._folder / "shop", "zip", packages)

    def start(self, pieces=None, *, stock=False, on=None):
        """As a rule on a fresh host. An edit to the script, or a new option, makes another key."""
        prefix = [] if stock else [self.warmstart, "run"]
        env = self._env | {"PIECES": " ".join(pieces or self.pieces)}
        host = on or self._cluster.host()
        env |= {"HOME": str(host.local / "cache"), "XDG_CACHE_HOME": str(host.local / "cache")}
        if stock:
            env |= DEFAULTS | {"JAX_COMPILATION_CACHE_DIR": str(host.local / "cache/jax")}
            env["NUMBA_CACHE_DIR"] = str(host.local / "cache/numba")
        argv = [*prefix, "python", "main.py", *self.options]
        return self._cluster.start(argv, on=host, env=env, cwd=self._folder)

    def compare(self, pieces=None):
        """The results under warmstart and under stock, and the pieces that warmstart compiled."""
        self.check_out()
        ours, stock = self.start(pieces), self.start(pieces, stock=True)
        compiled = {piece for piece, count in ours.result["compiled"].items() if count}
        return ours.result["results"], stock.result["results"], compiled


def differences(project, seed, edits, among=None):
    """Yields each random edit's kind, its description, and what was wrong after it."""
    rng, among = random.Random(seed), among or project.pieces
    project.check_out()
    for job in project.start(among), project.start(among, stock=True, on=project.kept):
        job.finish()
    history = [dict(project.files)]
    for _ in range(edits):
        piece = rng.choice(among)
        kind = rng.choice(["constant"] * 4 + ["operator"] * 2 + ["comment", "move", "revert"])
        may_compile = {piece}
        project.options = rng.choice([project.options, [f"--lr={rng.randrange(1000)}"]])
        if kind == "constant":
            where = project.edit(piece, number=rng.randrange(100, 1000))
        elif kind == "operator":
            where = project.edit(piece, operator=rng.choice("+-*"))
        elif kind == "comment":
            where = project.edit(piece)
            where, may_compile = where if where.endswith(".py") else "main.py", set()
            project.comment(where)
        elif kind == "move":
            where = project.place = rng.choice(PLACES)
            may_compile = set()
        else:
            where, project.files, may_compile = "all", dict(rng.choice(history)), set()
        history.append(dict(project.files))
        ours, stock, compiled = project.compare(pieces := {piece, *rng.sample(among, 2)})
        kept = project.start(pieces, stock=True, on=project.kept).result
        # Stock with its cache in place may be stale, and then is no measure.
        may_compile &= {n for n in pieces if kept["compiled"][n] or kept["results"][n] != stock[n]}
        wrong = [f"{n} gave {ours[n]}, not {stock[n]}" for n in stock if ours[n] != stock[n]]
        cold = [f"{name} compiled again" for name in sorted(compiled - may_compile)]
        yield kind, f"{kind} for {piece} in {where}", wrong + cold


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=["torch", "numba", "jax"])
    parser.add_argument("--edits", type=int, default=70)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    kinds, faults = Counter(), 0
    with Cluster() as cluster:
        project = Project(cluster, args.framework, environment("newest"))
        for kind, edit, wrong in differences(project, args.seed, args.edits):
            print(f"{edit}: {'; '.join(wrong) or 'as stock'}", flush=True)
            kinds[kind] += 1
            faults += bool(wrong)
    print(f"{args.edits} edits, {dict(kinds)}; {faults} went wrong")
    raise SystemExit(faults > 0)


if __name__ == "__main__":
    main()
