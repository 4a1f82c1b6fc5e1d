import subprocess
import sys

import pytest

from cluster import WARMSTART, WORKLOADS, free_port, until
from serving import COMPILED, LOADED, MODEL, VARIABLES, Server
from users import open_to_all

ALL_WAYS = ["options", "package", "shell", "user", "work-dir"]
STRICT = [WARMSTART, "run", "--error-on-compile"]
SEALED = [*STRICT, "--offline", "--read-only"]


def read_only_and_cut_off(cluster, *folders):
    setup = " && ".join(f"mount --bind -o ro {folder} {folder}" for folder in folders)
    return cluster.host(network=False, setup=setup)


def start_in_other_ways(cluster, starts):
    """Each start is strict, on a fresh host, and differs from `compile`'s in the ways named."""
    (site := cluster.shared / "site/tabulate-1.0.dist-info").mkdir(parents=True)
    subprocess.run(["chmod", "-R", "a+rX", cluster.shared], check=True)
    for ways in starts:
        prefix, host = [*SEALED], cluster.host(setup=open_to_all() + ' && chmod 1777 "$0"/*')
        env = {"PYTHONPATH": str(site.parent)} if "package" in ways else {}
        prefix += [f"--work-dir={host.work_dir}/another one"] * ("work-dir" in ways)
        prefix += ["sh", "-c", 'exec "$@"', "sh"] * ("shell" in ways)
        if "user" in ways:
            prefix[:0] = "setpriv", "--reuid=4001", "--regid=4001", "--clear-groups"
            env |= {"WARMSTART_REPORT": "", "HOME": str(host.local / "cache"), "USER": "4001"}
        options = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--seed", "0"]
        server = Server(cluster, prefix, options * ("options" in ways), on=host, env=env)
        assert "Paris" in server.complete()
        assert (LOADED in server.log, COMPILED in server.log) == (True, False)
        assert ways == ["user"] or "warmstart: borrowed inductor, vllm" in server.log
        assert server.job.stop() == 0


@pytest.mark.long
def test_a_strict_server_borrows_across_each_difference_alone(cluster, framework, root):
    framework("vllm")
    cluster.env["HF_HOME"] = str(cluster.shared / "models")
    Server(cluster, [WARMSTART, "compile"]).job.finish(timeout=1500)
    start_in_other_ways(cluster, [[way] for way in ALL_WAYS])


@pytest.mark.long
def test_after_compile_a_server_neither_compiles_nor_calls_out(cluster, framework, root):
    framework("vllm")
    models = cluster.shared / "models"
    cluster.env["HF_HOME"] = str(models)
    assert "fetch it with" in Server(cluster, SEALED).job.finish(125).err
    assert "make one with" in Server(cluster, STRICT).job.finish(123).err

    built = Server(cluster, [WARMSTART, "compile"], key="a-key-for-warm-up").job.finish(
        timeout=1500
    )
    assert built.report["outcome"] == "proven"
    assert "warmstart: skipped" not in built.err

    host, port = read_only_and_cut_off(cluster, models, cluster.store), free_port()
    hub = cluster.start([sys.executable, WORKLOADS / "angry_hub.py", port], on=host)
    hub.says("listening")
    endpoint = {"HF_ENDPOINT": f"http://127.0.0.1:{port}"}
    offline = Server(cluster, SEALED, on=host, env=endpoint, socket=cluster.shared / "socket")
    online = Server(cluster, STRICT, env={"PYTHONPATH": str(WORKLOADS / "spawns")})
    for server in (offline, online):
        assert "Paris" in server.complete()
        assert (LOADED in server.log, COMPILED in server.log) == (True, False)
        until(lambda server=server: server.job.is_ready)
        assert server.job.stop() == 0
        assert (server.job.report["ready"], server.job.report["warnings"]) == (True, [])
        assert sum("a standby took over" in e["event"] for e in server.job.report["timeline"]) == 2
    assert hub.out == ""
    assert "spawned [" in online.log
    assert "vllm.model_executor.models.registry" not in online.log  # which inspects the model

    without_model = endpoint | {"HF_HOME": str(host.local / "cache")}
    Server(cluster, [WARMSTART, "pull"], on=host, env=without_model).job.says("429")
    assert hub.out != ""  # so it does count
    other = Server(cluster, STRICT, ["--dtype", "float32"]).job.finish(123)
    assert "make one with" in other.err
    assert "differs in: --dtype (none) → float32;" in other.err
    assert other.out == ""

    start_in_other_ways(cluster, [ALL_WAYS])

    why = Server(cluster, [WARMSTART, "why"], ["--max-model-len", "512"]).job.finish(1)
    assert why.out.splitlines()[2:] == ["  --max-model-len 256 → 512"]
    [model] = host.path(host.work_dir).glob("*/cache/vllm/torch_compile_cache/*/*/rank_0_0/model")
    cluster.start([WARMSTART, "decode", model, "-o", cluster.shared / "source"]).finish()
    assert list(cluster.shared.glob("source/*cpp_fused*.cpp"))


@pytest.mark.long
def test_a_script_with_vllm_llm_gets_the_same_guarantee(cluster, framework):
    command = [framework("vllm") / "python", WORKLOADS / "offline_llm.py"]
    answer, models = cluster.shared / "answer", cluster.shared / "models"
    cluster.env |= VARIABLES | {"ANSWER": str(answer)}
    cluster.start([WARMSTART, "compile", *command]).finish(timeout=1500)
    answer.unlink()

    cluster.env["HF_HOME"] = str(models)
    missing = cluster.start([*SEALED, *command]).finish(125)
    assert f"{MODEL} is not on this host; fetch it with" in missing.err
    cluster.start([WARMSTART, "pull", *command]).finish()
    warm = cluster.start([*SEALED, *command], on=read_only_and_cut_off(cluster, models))
    cold = cluster.start([*STRICT, *command], env={"DTYPE": "float32"})

    assert LOADED in warm.finish().out + warm.err
    assert "Paris" in answer.read_text()
    assert "refused to compile vllm model LlamaModel" in cold.finish(123).err
