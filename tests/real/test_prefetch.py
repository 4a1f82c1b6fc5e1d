"""Weights come while the command imports. The hub's client is real, and the hub is `lab/hub.py`."""

import os
import signal

import psutil
import pytest

from cluster import WORKLOADS, free_port, until
from pagecache import evict, is_cached

ENGINE, SCRIPT = "vllm serve org/m", "python reader.py org/m"
WEIGHTS = "model.safetensors"
FILES = {"config.json": "{}", WEIGHTS: "weights", "pytorch_model.bin": "a second copy"}


def spans(job):
    return {each["name"] for each in job.report["spans"]}


def workers(job):
    children = psutil.Process(job.process.pid).children()
    return [each for each in children if each.name() == "warmstart-fetch"]


@pytest.mark.parametrize("client", ["vllm", pytest.param("old-vllm", marks=pytest.mark.long)])
def test_the_command_waits_for_the_download_that_has_begun(cluster, hub, start, go):
    hub.stalled.add((hub.push("org/m", FILES), WEIGHTS))
    job = start("run", env={"HOLD": str(go)})
    until(lambda: hub.is_stalling)
    assert not [*cluster.shared.glob("builder/hub/*/refs/*")]

    go.touch()
    until(lambda: sum(path.endswith(WEIGHTS) for path in hub.requests) >= 3)  # its own question
    hub.go_on.set()

    assert (job.result, sorted(hub.sent)) == ("weights", ["config.json", WEIGHTS])
    assert "downloading the weights of org/m" in job.err


def test_a_script_gets_what_its_builder_used_from_the_latest_commit(hub, start, go):
    rival = {"consolidated.safetensors": "so that no guess is certain"}
    hub.push("org/m", FILES | rival)
    start("run", SCRIPT).finish()
    hub.push("org/m", FILES | rival | {WEIGHTS: "newer"})
    hub.sent.clear()

    job = start("run", SCRIPT, "replica", env={"HOLD": str(go)})
    until(lambda: hub.sent == [WEIGHTS])
    go.touch()

    assert (job.result, hub.sent.count(WEIGHTS)) == ("newer", 1)


def test_a_script_that_names_its_own_hub_sends_nothing_to_the_first(cluster, hub, start, go):
    hub.push("org/m", FILES)
    (cluster.shared / "site").mkdir()
    (cluster.shared / "site/numba.py").touch()
    code = """import os, runpy, time, numba
time.sleep(float(os.environ.get("PAUSE", 0)))
os.environ["HF_ENDPOINT"] = os.environ.get("OWN_HUB") or os.environ["HF_ENDPOINT"]
runpy.run_path("reader.py")"""
    line, env = ["python", "-c", code, "org/m"], {"PYTHONPATH": str(cluster.shared / "site")}
    start("run", line, env=env).finish()
    hub.requests.clear()

    env |= {"OWN_HUB": f"http://127.0.0.1:{free_port()}", "PAUSE": "3", "HOLD": str(go)}
    start("run", line, "replica", env=env).says("holding")

    assert hub.requests == []


@pytest.mark.parametrize(
    ("words", "line", "env"),
    [
        ("run --no-prefetch", ENGINE, {}),
        ("run", ENGINE, {"HF_HUB_OFFLINE": "1"}),
        ("run", f"env HF_HUB_OFFLINE=1 {ENGINE}", {}),
        ("run --offline", SCRIPT, {}),
        ("run", f"{SCRIPT} --seed 1", {}),  # a lender's models may be others
    ],
)
def test_when_the_hub_is_left_alone(hub, start, go, words, line, env):
    hub.push("org/m", FILES)
    start("run", SCRIPT).finish()
    hub.requests.clear()

    job = start(words, line, "replica", env=env | {"HOLD": str(go)}).says("holding")
    with pytest.raises(TimeoutError):
        until(lambda: hub.requests or "downloading" in job.err, 1.5)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_download_ends_with_the_run_and_leaves_nothing(cluster, hub, start, go, number):
    hub.stalled.add((hub.push("org/m", FILES), WEIGHTS))
    job = start("run", env={"HOLD": str(go)})
    until(lambda: hub.is_stalling)
    [worker] = workers(job)

    job.process.send_signal(number)

    job.finish(-number, timeout=30)
    until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert not [*cluster.shared.rglob("*.incomplete")]


def test_the_command_downloads_for_itself_if_the_worker_is_killed(hub, start, go):
    hub.stalled.add((hub.push("org/m", FILES), WEIGHTS))
    job = start("run", env={"HOLD": str(go)})
    until(lambda: hub.is_stalling)

    workers(job)[0].kill()
    hub.go_on.set()
    go.touch()

    assert (job.result, job.report["warnings"]) == ("weights", [])


def test_weights_in_a_folder_are_read_before_the_command_wants_them(cluster, hub, start, go):
    (folder := cluster.shared / "model").mkdir()
    for name in (WEIGHTS, "pytorch_model.bin"):
        (folder / name).write_bytes(b"w" * 40_000_000)
        evict(folder / name)

    job = start("run", "vllm serve ../model", env={"HOLD": str(go)})
    until(lambda: is_cached(folder / WEIGHTS))
    go.touch()

    assert "reading weights" in spans(job.finish())
    assert not is_cached(folder / "pytorch_model.bin")
    assert hub.requests == []


def test_a_fresh_host_reads_ahead_what_the_last_start_loaded(cluster, framework, go):
    """It stops after its first import, and so only warmstart can have read the later ones."""
    (site := cluster.shared / "site-packages").mkdir()
    (late := site / "late.py").write_text(f"# {os.urandom(50_000).hex()}\n")
    (script := cluster.shared / "job.py").write_text(
        "import os, runpy, sys, time, jax\n"
        "while not os.path.exists(os.environ['HOLD']): time.sleep(0.02)\n"
        "import late, jax.scipy.stats, jax.experimental.sparse\n"
        f"runpy.run_path('{WORKLOADS}/compilers.py', run_name='__main__')\n"
    )
    cluster.env |= {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    argv = framework("newest") / "python", script, "jax"
    assert "reading the environment" not in spans(cluster.run(*argv, env={"HOLD": "."}).finish())

    evict(late)
    for library in framework("newest").parent.glob("lib/*/site-packages/jaxlib/*.so"):
        evict(library)
    job = cluster.run("--read-only", *argv, env={"HOLD": str(go)})
    until(lambda: is_cached(late))
    go.touch()

    assert (job.result["compiled"], "reading the environment" in spans(job)) == (0, True)
    off = cluster.run("--no-readahead", *argv, env={"HOLD": "."}).finish()
    assert "reading the environment" not in spans(off)
