"""Edits the small projects in `workloads/projects`, and compares warmstart with stock.

    projects.py FRAMEWORK [--edits N] [--seed N]

A project has *pieces*, each of which compiles one thing. Each piece depends on one number of three
digits, somewhere in the project, on a line that ends with the piece's name in a comment. The piece
`cores` depends on the host. Besides its code and its data files, a project may have these:

    variables.txt        its environment
    installed/tariff.py  a package in site-packages, whose version follows its content
    framework/PATH.txt   a hot patch: on each host, this is added to that installed file
"""

import argparse
import os
import random
import re
import shutil
import zlib
from collections import Counter

from cluster import WARMSTART, WORKLOADS, Cluster, environment
from warmstart.probe.catalogue import DEFAULTS

_LINE = re.compile(r"^(.*?)( [-+*] )?\b(\d{3})\b(.*(?:#|//) (\w+))$", re.MULTILINE)
PLACES = ("beside", "site-packages", "editable", "zip")
NEVER_CACHED = {"read_in_compile"}
_KINDS = ["constant"] * 5 + ["operator", "comment", "move", "revert", "cores"]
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
        found = sorted(p for p in source.rglob("*.*") if p.suffix in (".py", ".cpp", ".h", ".txt"))
        self.files = {str(path.relative_to(source)): path.read_text() for path in found}
        self.pieces = sorted({m[5] for text in self.files.values() for m in _LINE.finditer(text)})
        # A change to one of these may cost any piece a compile.
        self.of_the_compiler = ["framework_file", *["monkeypatch"] * (framework == "jax")]
        self.place, self.script, self.options, self.cores = PLACES[0], "main.py", [], 2
        self._cluster, self._folder = cluster, cluster.shared / "project"
        self._installed = next(programs.parent.glob("lib/*/site-packages"))
        path = f"{self._folder}/site-packages:{self._folder}/shop.zip"
        self._env = {"PATH": f"{programs}:{cluster.env['PATH']}", "PYTHONPATH": path}
        # Or a hot patch's bytecode would be left in the environment, which all hosts share.
        self._env |= {"JAX_PLATFORMS": "cpu", "PYTHONDONTWRITEBYTECODE": "1"}

    def line_of(self, piece):
        lines = (line for text in self.files.values() for line in _LINE.finditer(text))
        return next((line[0] for line in lines if line[5] == piece), "")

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
        """It moves every line of a Python file."""
        self.files[name] = f"# A remark.\n{self.files[name]}"

    def check_out(self):
        shutil.rmtree(self._folder, ignore_errors=True)
        packages = self._folder / ("." if self.place == "beside" else self.place)
        files = {
            "site-packages/sitecustomize.py": _EDITABLE.format(folder=f"{self._folder}/editable"),
            self.script: self.files["main.py"],
        }
        for name, text in self.files.items():
            top, _, rest = name.partition("/")
            if top == "installed":
                version = zlib.crc32(text.encode())
                metadata = f"Name: tariff\nVersion: {version}\n"
                files[f"site-packages/tariff-{version}.dist-info/METADATA"] = metadata
                files[f"site-packages/{rest}"] = text
            elif top == "framework":
                files[name] = (self._installed / rest.removesuffix(".txt")).read_text() + text
            else:
                files[packages / name if top == "shop" else name] = text
        for name, text in files.items():
            (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        if self.place == "zip":
            shutil.make_archive(self._folder / "shop", "zip", packages)

    def start(self, pieces=None, *, stock=False):
        """On a fresh host. Another script, option, package or count of cores makes another key."""
        host = self._cluster.host(setup=" && ".join(["true", *self._hot_patches()]))
        env = self._env | {"PIECES": " ".join(pieces or self.pieces)}
        env |= dict(re.findall(r"^(\w+)=(\S+)", self.files.get("variables.txt", ""), re.MULTILINE))
        env |= {"HOME": str(host.local / "cache"), "XDG_CACHE_HOME": str(host.local / "cache")}
        if stock:
            env |= DEFAULTS | {"JAX_COMPILATION_CACHE_DIR": str(host.local / "cache/jax")}
            # These spare it Inductor's tests of the C++ compiler, and its precompiled headers.
            env["TORCHINDUCTOR_VEC_ISA_OK"] = "1"
            env["TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"] = "0"
            env["NUMBA_CACHE_DIR"] = str(host.local / "cache/numba")
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[: self.cores]))
        argv = ["taskset", "-c", cores, *([] if stock else [WARMSTART, "run"])]
        argv += ["python", self.script, *self.options]
        return host, self._cluster.start(argv, on=host, env=env, cwd=self._folder)

    def run(self, pieces=None):
        """Its result under warmstart."""
        self.check_out()
        host, job = self.start(pieces)
        result = job.result
        host.close()
        assert "Exception ignored" not in job.err, job.err
        return result

    def compare(self, pieces=None):
        """The results under warmstart and under stock, and the pieces that warmstart compiled."""
        self.check_out()
        hosts, jobs = zip(self.start(pieces), self.start(pieces, stock=True), strict=True)
        ours, stock = (job.result for job in jobs)
        for host in hosts:
            host.close()
        compiled = {piece for piece, count in ours["compiled"].items() if count}
        return ours["results"], stock["results"], compiled

    def _hot_patches(self):
        for name in self.files:
            if name.startswith("framework/"):
                target = name.removeprefix("framework/").removesuffix(".txt")
                yield f"mount --bind {self._folder / name} {self._installed / target}"


def differences(project, seed, edits, among=None, kinds=_KINDS):
    """Yields each random edit's kind, its description, and what was wrong after it.

    The pieces take turns. Each first runs as it is, so that the store has code that could be stale.
    """
    rng, among = random.Random(seed), among or project.pieces
    history, built, turns = [dict(project.files)], set(), []

    def versions(pieces):
        compiler = (*map(project.line_of, project.of_the_compiler), project.cores)
        return {piece: (piece, project.line_of(piece), compiler) for piece in pieces}

    for _ in range(edits):
        turns = turns or rng.sample(among, len(among))
        kind = rng.choice(kinds)
        piece = turns.pop() if kind == "constant" else rng.choice(among)
        pieces = {piece, "cores" if kind == "cores" else rng.choice(among)}
        if versions([piece])[piece] not in built or kind == "cores":
            built.update(versions(project.run(pieces)["results"]).values())
        where = _change(project, kind, piece, rng, history)
        history.append(dict(project.files))
        ours, stock, compiled = project.compare(pieces)
        now = versions(pieces)
        wrong = [f"{n} gave {ours[n]}, not {stock[n]}" for n in stock if ours[n] != stock[n]]
        cold = [f"{n} compiled again" for n in sorted(compiled - NEVER_CACHED) if now[n] in built]
        built.update(now.values())
        yield kind, f"{kind} for {piece} in {where}, to {stock[piece]}", wrong + cold


def _change(project, kind, piece, rng, history):
    """Returns where. Half of the time it is also another program, or has another option."""
    project.options = rng.choice([project.options, [f"--lr={rng.randrange(1000)}"]])
    project.script = rng.choice([project.script, f"program_{rng.randrange(3)}.py"])
    if kind == "constant":
        return project.edit(piece, number=rng.randrange(136, 1000))
    if kind == "operator":
        return project.edit(piece, operator=rng.choice("+-*"))
    if kind == "comment":
        where = project.edit(piece)
        project.comment(where := where if where.endswith(".py") else "main.py")
        return where
    if kind == "move":
        project.place = rng.choice(PLACES)
        return project.place
    if kind == "cores":
        project.cores = 3 - project.cores
        return "the host"
    project.files = dict(rng.choice(history))
    return "all"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=["torch", "numba", "jax", "vllm"])
    parser.add_argument("--edits", type=int, default=70)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    kinds, faults, is_vllm = Counter(), 0, args.framework == "vllm"
    with Cluster() as cluster:
        project = Project(cluster, args.framework, environment("vllm" if is_vllm else "newest"))
        allowed = ["constant"] if is_vllm else _KINDS  # a start takes it a minute
        for kind, edit, wrong in differences(project, args.seed, args.edits, kinds=allowed):
            print(f"{edit}: {'; '.join(wrong) or 'as stock'}", flush=True)
            kinds[kind] += 1
            faults += bool(wrong)
    print(f"{args.edits} edits, {dict(kinds)}; {faults} went wrong")
    raise SystemExit(faults > 0)


if __name__ == "__main__":
    main()
