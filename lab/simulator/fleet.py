"""Draws a fleet and its faults from a seed, runs it, and checks the invariants."""

import contextlib
import io
import itertools
import os
import random
from unittest import mock

from msgspec.structs import replace

from simulator.clock import Clock, Owner, Violation
from simulator.host import MemoryDisk
from simulator.run import PYTHON, Run, Script
from simulator.store import MemorySnapshots, MemoryStore
from warmstart.commands import gc, why
from warmstart.engines.command import Command, Member
from warmstart.identity.fit import Program
from warmstart.identity.key import Key
from warmstart.identity.resolver import Resolver
from warmstart.plan import plan as planning
from warmstart.plan.plan import Plan
from warmstart.plan.settings import OnCompile, Settings
from warmstart.process import memory
from warmstart.snapshot import catalogue
from warmstart.snapshot.stored import SNAPSHOTS
from warmstart.store.interface import StoreError
from warmstart.store.lease import LEASES
from warmstart.supervisor import events as e
from warmstart.supervisor.state import Phase, Role

KEY = Key.of({"command": "simulated"})
# No script here, with all its faults, takes a third of `--wait`. So no wait may use it up.
LIMIT, _MOST_EVENTS = 1500.0, 50_000
# Seconds that a start may lose to elections, handovers and pauses.
_LEEWAY = 30.0
_TASKS = (
    e.Restore,
    e.Check,
    e.Repair,
    e.TakeTurn,
    e.ClaimLease,
    e.BeginBuild,
    e.Seal,
    e.Publish,
    e.Renew,
)
_OPTIONS = {}, {}, {"read_only": True}, {"wait": 0.0}, {"on_compile": OnCompile.ERROR}
_STORE_FAULTS = "slow", "full", "stale", "down", "lossy"
_FAULTS = (
    "kill",
    "kill command",
    "stop",
    "power",
    "clean",
    "clean all",
    "rot",
    "bug",
    *_STORE_FAULTS,
)


class _InTurn:
    """In place of a pool of threads, which no simulated clock could drive."""

    map = staticmethod(map)

    def __init__(self, _):
        pass

    def shutdown(self, **_):
        pass


class Host:
    def __init__(self, clock):
        self._clock, self.disks, self.faults = clock, {}, []

    def disk(self, key):
        if key.digest not in self.disks:
            self.disks[key.digest] = MemoryDisk(self._clock)
        return self.disks[key.digest]


class Fleet:
    def __init__(self, seed, *, trace=False):
        self.random, self.clock, self.trace = random.Random(seed), Clock(), trace
        self.store = MemoryStore(self.clock, self.random)
        self.store.on_put, self.store.on_delete = self._stored, self._removed
        self.hosts = [Host(self.clock) for _ in range(self.random.randint(1, 3))]
        self.runs, self.jobs, self.faults, self.events = [], [], [], 0
        # The other half runs as with `--no-borrow`, and so meets the rules of one key more often.
        self.borrows = self.store.has_index = seed % 20 < 10
        self.collector = Owner()

    def simulate(self):
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(mock.patch.object(os, "urandom", self.random.randbytes))
                stack.enter_context(mock.patch.object(random, "uniform", self.random.uniform))
                stack.enter_context(mock.patch.object(memory, "give_back", bool))
                stack.enter_context(mock.patch.object(os, "getpid", int))
                stack.enter_context(mock.patch.object(gc, "Snapshots", MemorySnapshots))
                stack.enter_context(mock.patch.object(catalogue, "ThreadPoolExecutor", _InTurn))
                for of_the_host in ("toolchain_factors", "hardware_factors", "cuda_factors"):
                    stack.enter_context(mock.patch.object(planning, of_the_host, return_value={}))
                if not self.trace:
                    stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
                self.clock.run(self._draw, self._check_step, LIMIT)
        finally:
            for run in self.runs:
                run.locks.clear()
        self._check_end()

    # What happens.

    def _draw(self):
        pick = self.random
        if self.borrows and pick.random() < 0.7:
            draws = self._draw_sweep, self._draw_sweep, self._draw_variants, self._draw_unlike
            pick.choice(draws)()
        elif pick.random() < 0.2:
            for number in range(pick.randint(1, 3)):
                self._draw_job(pick.choice(["job", f"job {number}"]), 100.0 * number)
        elif pick.random() < 0.1:
            self._draw_race()
        else:
            self._draw_herd()
        for _ in range(pick.choice([0, 0, 1, 1, 2, 4])):
            self.faults.append(kind := pick.choice(_FAULTS + ("gc", "gc") * self.borrows))
            self.clock.at(pick.random() * pick.choice([15, 40, 120]), None, self._inflict, kind)

    def _draw_herd(self):
        """Some start together. Others come later, may need more, and have options of their own."""
        pick = self.random
        ready, looks_early = pick.choice(["http://server", None]), pick.random() < 0.15
        kernels, takes = ["a", "b", "c"][: pick.randint(1, 3)], pick.choice([0.2, 3, 12, 12])
        first, ranks, later = pick.randint(1, 3), pick.randint(1, 2), pick.random() * 70
        for number in range(first + pick.randint(1, 3)):
            is_late = number >= first and pick.random() < 0.8
            settings = Settings(ready=ready, **pick.choice(_OPTIONS) if is_late else {})
            more, served = (
                ["d"] * (is_late and pick.random() < 0.7),
                pick.sample("dxy", pick.randint(0, 2)),
            )
            script = Script(pick.random() * 5, kernels + more, takes, ranks, looks_early, served)
            at = later + pick.random() * 25 if is_late else pick.random() * 3
            self._add(pick.choice(self.hosts), settings, KEY, script, at)

    def _draw_sweep(self):
        """Runs of several keys and GPUs that share some kernels. Some start together."""
        pick = self.random
        ready, takes = pick.choice(["http://server", None, None]), pick.choice([0.2, 3, 12])
        kernels, ranks = ["a", "b", "c"][: pick.randint(1, 3)], pick.choice([1, 1, 2])
        for number in range(pick.randint(3, 7)):
            is_late = number > 1 and pick.random() < 0.5
            settings = Settings(ready=ready, **pick.choice(_OPTIONS) if is_late else {})
            own = pick.choice([kernels, [*kernels, "d"], ["e", *kernels], ["f"], kernels[-1:]])
            script = Script(pick.random() * 5, own if is_late else kernels, takes, ranks)
            script.late_kernels = pick.sample("dxy", pick.randint(0, 1))
            key = KEY.plus("option:--lr", pick.choice("1123")).plus("gpu", pick.choice("AAAB"))
            key = key.plus("program", pick.choice(["train", "train", "evaluate"]))
            at = pick.choice([30, 100, 200]) + pick.random() * 25 if is_late else pick.random() * 3
            self._add(pick.choice(self.hosts), settings, key, script, at)

    def _draw_variants(self):
        """One launcher, and so one key. A variable chooses among variants, which take turns."""
        pick, shares_names = self.random, self.random.random() < 0.5
        for number in range(pick.randint(4, 7)):
            variant = pick.choice("123") if number > 2 else "123"[number]
            kernel = "a" if shares_names else "abc"[int(variant) - 1]
            script = Script(pick.random() * 5, [kernel], pick.choice([0.2, 3]), variant=variant)
            at = number * pick.choice([0, 20, 20, 20]) + pick.random() * 3
            self._add(pick.choice(self.hosts), Settings(), KEY, script, at)

    def _draw_unlike(self):
        """Programs, or sizes, with one quick kernel in common. Some go on to a long compile."""
        pick, is_sweep = self.random, self.random.random() < 0.5
        for number in range(pick.randint(2, 4)):
            script = Script(pick.random(), ["a"], 0.2, long_compile=pick.choice([0, 200]))
            key = KEY.plus("option:--size" if is_sweep else "program", str(number))
            self._add(pick.choice(self.hosts), Settings(), key, script, pick.random() * 20)

    def _draw_race(self):
        """Runs that will not wait all add one kernel to a build, some quickly and some slowly."""
        pick = self.random
        self._add(pick.choice(self.hosts), Settings(), KEY, Script(0, ["a"], 1), 0)
        for _ in range(5):
            script = Script(pick.random(), ["a", "d"], pick.choice([1, 30]), ranks=2)
            self._add(
                pick.choice(self.hosts), Settings(wait=0), KEY, script, 10 + pick.random() * 20
            )

    def _draw_job(self, name, start):
        pick, size = self.random, self.random.randint(2, 3)
        self.jobs.append(members := [])
        base = KEY.plus("option:--lr", pick.choice("12")) if self.borrows else KEY

        def met():
            while not all(each.command or each.is_over for each in members):
                self.clock.sleep(1)
            self.clock.sleep(1)

        for rank in range(size):
            settings = Settings(member=(member := Member(name, rank, size)))
            script = Script(pick.random() * 5, [f"rank{rank}"], 3)
            key, at = base.plus("member", str(member)), start + pick.random() * 10
            members.append(self._add(pick.choice(self.hosts), settings, key, script, at))
            members[-1].met = met

    def _add(self, host, settings, key, script, at):
        settings = replace(settings, no_borrow=not self.borrows)
        plan = Plan(
            ["simulated"], {}, settings, Command({}, []), PYTHON, key, Program.of(key.factors)
        )
        plan = replace(plan, is_launcher=bool(script.variant))
        self.runs.append(run := Run(self, f"run{len(self.runs)}", host, plan, script))
        self.clock.at(at, run, run.post, e.Tick())
        return run

    def _inflict(self, kind):
        pick, now = self.random, self.clock.now
        live = [run for run in self.runs if run.tasks.workspace and not run.is_over]
        run = pick.choice(live or self.runs)
        run.host.faults.append((kind, now))
        if self.trace:
            print(f"{now:8.3f} FAULT {kind}: {run.name}, or its host")
        if kind in _STORE_FAULTS:
            self.store.until[kind] = now + pick.random() * 40
        elif kind == "gc":
            self.clock.spawn(self.collector, self._collect, pick.randint(0, 2))
        elif kind == "kill":
            run.kill()
        elif kind == "kill command":
            run.kill_command()
        elif kind == "stop":
            for process in filter(None, (run, run.command)):
                process.stopped_until = now + pick.choice([5, 30, 100])
        elif kind == "bug":
            run.fails_next = pick.choice(_TASKS)
        elif kind == "power":
            for each in live:
                each.kill() if each.host is run.host else None
        for disk in run.host.disks.values():
            if kind == "power":
                disk.cut_power(pick)
            elif kind == "clean all":
                disk.remove("")
            for path, node in sorted(disk.cache.items()) if kind in ("clean", "rot") else ():
                # With its time unchanged, as by a failing disk, and only once it is sealed.
                if kind == "rot" and node.content.encode() in disk.read("state.json"):
                    node.content = node.content.upper()
                elif kind == "clean" and pick.random() < 0.5:
                    del disk.cache[path]

    def _collect(self, max_size):
        with contextlib.suppress(StoreError):
            list(gc.Collector(self.store, dry_run=False).collect(max_size, None, None))

    # The invariants.

    def _check_step(self):
        self.events += 1
        if self.events > _MOST_EVENTS:
            raise Violation("it spins")
        if isinstance(run := self.clock.owner, Run):
            state = run.state
            if state.role is Role.WAITER and (
                run.plan.member.has_peers or run.plan.settings.strict
            ):
                raise Violation(f"{run.name} may not wait")
            if state.phase is Phase.SERVING and state.role is Role.WAITER and not state.task:
                raise Violation(f"{run.name} waits while it serves")

    def _stored(self, name, content):
        if name.startswith(SNAPSHOTS):
            for path, text in content.files.items():
                if not text.startswith(f"code of {path.split('/')[-1]} by"):
                    raise Violation(f"{text!r} was published as {path}")
            key, run = content.manifest.key, self.clock.owner
            has_work = any(each.compiled for each in self.runs if each.plan.key.digest == key)
            if not (has_work or run.plan.member.has_peers):
                raise Violation(f"{run.name} stores a second copy of what it has borrowed")
        elif name.startswith(LEASES) and getattr(self.clock.owner, "is_over", True):
            raise Violation("a lease outlives its coordinator")

    def _removed(self, name, content):
        has_collector = "gc" in self.faults  # which may have taken the newer one
        if name.startswith(SNAPSHOTS) and not (content.manifest.members or has_collector):
            left = {
                path for each in self.store.snapshots(content.manifest.key) for path in each.files
            }
            if lost := content.files.keys() - left:
                raise Violation(f"a generation has lost {sorted(lost)}")

    def uses(self, run, name, node):
        """A hit. As under stock, a live neighbour's half of a file can be seen; no other may."""
        if node.content.startswith(f"code of {name} by"):
            maker = next(each for each in self.runs if node.content.endswith(f" {each.name}"))
            if _gpu(maker) != _gpu(run):
                raise Violation(f"{run.name} uses {node.content!r}, which is for another GPU")
            if maker.script.variant != run.script.variant:
                raise Violation(f"{run.name} uses {node.content!r}, which is another variant's")
            return
        writer = next((r for r in self.runs if node.content == f"half of {name} by {r.name}"), None)
        if writer and not (run.was_alone and node.changed < run.began_at):
            return
        if not writer and any(k == "rot" and at > run.began_at for k, at in run.host.faults):
            return  # between two checks
        raise Violation(f"{run.name} uses {node.content!r} as {name}")

    def ask_why(self, run, key):
        """As a run enters an empty workspace."""
        if self.faults or self.jobs:
            return
        plan = run.plan.for_introduction(run.introduction()) if run.plan.is_launcher else run.plan
        resolver = Resolver(MemorySnapshots(self.store, key.digest), key)
        self.store.is_instant = True
        verdict = why.judge(resolver, plan.program, borrows=self.borrows)
        self.store.is_instant = False
        if verdict.hit:
            run.foretold = verdict.snapshot, self.store.changes

    def check_why(self, run):
        """As it first passes the gate. A neighbour may have fetched that snapshot for it."""
        has_neighbour = sum(each.host is run.host and not each.is_over for each in self.runs) > 1
        if run.foretold and run.foretold[1] == self.store.changes and not has_neighbour:
            taken = [each.snapshot for each in (*run.report.restored, *run.report.borrowed)]
            if not any(run.foretold[0] in name for name in taken):
                raise Violation(f"`why` named {run.foretold[0]}, and {run.name} took {taken}")

    def second_rank(self, run, node, before, began):
        is_restored = node and node is not before and node.content.startswith("code")
        is_neighbours = is_restored and any(
            node.content.endswith(each.name) for each in self.runs if each.host is run.host
        )
        is_excused = any(kind in ("stop", "clean all", "bug") for kind, _ in run.host.faults)
        if is_restored and not (is_neighbours or is_excused):
            raise Violation(f"the ranks of {run.name} are split")

    def _check_end(self):
        for run in self.runs:
            if not run.is_over:
                raise Violation(f"{run.name} has not ended in {LIMIT:g} s")
            if run.state.verdict.failure and not run.plan.settings.strict and run.command:
                raise Violation(f"{run.name} has failed: {run.state.verdict.failure}")
        for members in self.jobs:
            looks = {each.first_look for each in members} - {None}
            if len(looks) > 1 and not set(self.faults) - {"kill", "kill command", "slow", "stale"}:
                raise Violation("some members of a job are warm, and some are cold")
        if self.faults or self.jobs:
            return
        if not all(run.has_succeeded or run.plan.settings.strict for run in self.runs):
            raise Violation("a command has not succeeded")
        for run in self.runs:
            self._check_lateness(run)
        if all(run.plan.settings.wait for run in self.runs):
            self._check_compiled_once()

    def _check_lateness(self, run):
        """It may wait for runs of its own program, and for any other only what that can spare."""
        own = run.script
        alike = [each.script for each in self.runs if _program(each) == _program(run)]
        longest = own.long_compile + max(each.takes_alone - each.long_compile for each in alike)
        if run.start_took > 2 * longest + _LEEWAY:
            among = "its own program's runs" if len(alike) == len(self.runs) else "other programs"
            times = f"{run.start_took:.0f} s, and {own.takes_alone:.0f} s alone"
            raise Violation(f"{run.name} is late among {among}: {times}")

    def _check_compiled_once(self):
        """A run that has begun to compile waits for no one. Nor does a program wait long for
        another, so across those it holds only for code that had been published.
        """
        for name in "abc":
            builders = [
                run
                for run in self.runs
                if name in run.compiled and "e" not in run.compiled and run.plan.settings.publishes
            ]
            for first, second in itertools.permutations(builders, 2):
                is_same_code = (_gpu(first), first.script.variant) == (
                    _gpu(second),
                    second.script.variant,
                )
                was_published = first.left_at < second.began_at
                if is_same_code and (_program(first) == _program(second) or was_published):
                    both = f"{first.name} and {second.name}"
                    raise Violation(f"with no fault, {both} each compiled {name}")


def _program(run):
    return run.plan.key.factors.get("program")


def _gpu(run):
    return run.plan.key.factors.get("gpu")
