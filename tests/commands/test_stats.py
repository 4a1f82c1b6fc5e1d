import os
import subprocess
import sys
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cluster import WARMSTART, WORKLOADS, free_port, until
from warmstart.report.history import day_of

DAY = 86_400


def counts(totals):
    return [totals[name] for name in ("hits", "borrows", "misses", "refused", "builds")]


def test_each_kind_of_start_is_counted_once_with_its_cause(cluster, ask, toy, prepare):
    cluster.env["TOY_HASHED"] = "1"
    first = toy(SECONDS=1).finish().report
    later = [toy().finish(), toy(args=["--size=2"]).finish()]
    toy(KERNELS="main new").finish()
    toy(args=["--size=3"], KERNELS="main third").finish()
    toy("--key=a=b").finish()
    toy("--error-on-compile", KERNELS="unseen").finish(123)
    toy("--read-only").finish()
    prepare().finish()
    cluster.run("true").finish()

    stats = ask("stats", "--metrics", path := cluster.shared / "store.prom")

    total = stats["total"]
    assert (total["starts"], counts(total), total["compiles"]) == (7, [1, 1, 4, 1, 1], {"toy": 4})
    assert total["causes"] == {"first start": 1, "new code": 1, "arguments": 1, "another key": 1}
    assert [job.report["saved_seconds"] for job in later] == [
        round(first["compile_seconds"], 1)
    ] * 2
    assert (first["saved_seconds"], first["compile_seconds"] >= 1) == (0, True)
    assert stats["commands"] == {"python toy.py": total}
    assert sum(day["starts"] for day in stats["days"].values()) == 7
    samples = [s for f in text_string_to_metric_families(path.read_text()) for s in f.samples]
    assert sum(s.value for s in samples if s.labels.get("result") == "miss") == 4
    [saved] = [s.value for s in samples if s.name == "warmstart_stats_saved_seconds"]
    assert saved == pytest.approx(total["saved_seconds"])
    assert "  misses\t4\t57%\n" in cluster.start([WARMSTART, "stats"]).finish().out


def test_an_edit_in_another_checkout_is_not_blamed_on_its_packages(cluster):
    def cause(checkout, kernels):
        venv = cluster.shared / checkout
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        env = {"TOY_HASHED": "1", "TOY_KERNELS": kernels}
        job = cluster.run(venv / "bin/python", WORKLOADS / "toy.py", env=env)
        return job.finish().report["cause"]

    assert [cause("one", "main"), cause("two", "main edited")] == ["first start", "new code"]


def test_a_start_saves_only_the_time_of_what_it_uses(cluster, ask, toy, prepare):
    cluster.env["TOY_HASHED"] = "1"
    whole = toy(KERNELS="a b c d", SECONDS=0.5).finish().report["compile_seconds"]

    assert toy(KERNELS="a").finish().report["saved_seconds"] == pytest.approx(whole / 4, abs=0.1)

    key = prepare(args=["--size=2"], KERNELS="a b").finish().report["key"]
    assert ask("show", key)["compile_seconds"] == pytest.approx(whole / 2, abs=0.1)


def test_a_host_counts_read_only_runs_and_a_store_that_fails(cluster, ask, toy):
    host = cluster.host()
    toy().finish()
    toy("--read-only", on=host).finish()
    toy("--store=/dev/null/store", "--key=a=b", on=host).finish()
    cluster.snapshots()[0].write_bytes(b"rotten")
    toy().finish()

    total = ask("stats", "--host", on=host)["total"]

    assert (counts(total), total["causes"]) == ([1, 0, 1, 0, 0], {"store failed": 1})
    assert ask("stats")["total"]["causes"] == {"first start": 1, "unusable snapshot": 1}
    assert "no start since" in cluster.start([WARMSTART, "stats", "--host"]).finish().err


def test_a_server_counts_once_it_is_ready_even_if_it_is_killed(cluster, ask, toy):
    toy().finish()
    port = free_port()
    server = toy("--ready", f"http://127.0.0.1:{port}/health", args=["--port", port])
    until(lambda: server.is_ready)

    server.process.kill()

    assert counts(ask("stats")["total"]) == [1, 0, 1, 0, 0]


def test_gc_merges_past_days_and_drops_old_ones(cluster, ask, toy):
    toy().finish(), toy().finish()
    [today] = (cluster.store / "v1/stats").iterdir()
    lines = [path.read_text() for path in today.iterdir()]
    for days in (2, 40, 100):
        (folder := today.with_name(day := day_of(time.time() - days * DAY))).mkdir()
        for text in [*lines, lines[0][:-9], "\0" * 9]:
            text = text.replace(today.name, day).replace('"id":"', f'"id":"{days}')
            (folder / os.urandom(8).hex()).write_text(text)
    before = ask("stats", "--days=90")

    assert [each["reason"] for each in ask("gc")["removed"]] == ["old statistics"]

    assert ask("stats", "--days=90") == before
    assert [counts(day) for day in before["days"].values()] == [[1, 0, 1, 0, 0]] * 3
    assert len(ask("stats")["days"]) == 2
    assert [len([*day.iterdir()]) for day in sorted(today.parent.iterdir())][:2] == [1, 1]


@pytest.mark.parametrize(
    "compilers",
    [
        ["numba", "jax"],
        pytest.param(["inductor", "triton", "numba", "jax"], marks=pytest.mark.long),
    ],
)
def test_a_day_of_runs_agrees_with_the_frameworks_own_counts(cluster, ask, framework, compilers):
    cluster.env |= {"WARMSTART_NO_BYTECODE": "1"}
    host, counted = cluster.host(), {name: [] for name in compilers}

    def start(name, *more, size=16, on=None):
        argv = framework("newest") / "python", WORKLOADS / "compilers.py", name, *more
        return cluster.run(*argv, env={"SIZE": str(size)}, on=on)

    for name, own in counted.items():
        own += [job.result["compiled"] for job in [start(name), start(name)]]  # a herd
        own.append(start(name, "--lr=2", on=host).result["compiled"])
        own.append(start(name, size=32).result["compiled"])
        own.append(start(name, size=32, on=host).result["compiled"])

    total = ask("stats")["total"]
    every = [count for each in counted.values() for count in each]
    assert total["hits"] + total["borrows"] == every.count(0) == 3 * len(compilers)
    assert (total["starts"], total["misses"]) == (len(every), len(every) - every.count(0))
    assert {name: total["compiles"][name] for name in compilers} == {
        name: sum(each) for name, each in counted.items()
    }
