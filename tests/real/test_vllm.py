import pytest

from cluster import WARMSTART
from serving import COMPILED, LOADED, Server


@pytest.mark.alone
def test_three_cold_servers_on_two_hosts_compile_once(cluster, framework):
    framework("vllm")
    first, second = cluster.host(), cluster.host()
    shared = cluster.shared / "shared-cache"
    servers = [
        Server(
            cluster,
            [WARMSTART, "run", "--"],
            ["--compilation-config", f'{{"cache_dir": "{shared}/{index}"}}'],
            on=host,
            key=f"api-key-of-replica-{index}",
            env={
                "VLLM_CACHE_ROOT": str(shared),
                "VLLM_NIXL_SIDE_CHANNEL_PORT": str(5600 + index),
                "CUDA_VISIBLE_DEVICES": str(index),
            },
        )
        for index, host in enumerate([first, first, second])
    ]

    answers = {server.complete() for server in servers}

    assert len(answers) == 1
    assert "Paris" in answers.pop()
    assert sorted((COMPILED in s.log, LOADED in s.log) for s in servers) == [
        (False, True),
        (False, True),
        (True, False),
    ]
    assert not shared.exists()
    for server in servers:
        assert "in place of VLLM_CACHE_ROOT=" in server.log
        assert "in place of vLLM's cache_dir=" in server.log
        assert "cannot hook" not in server.log
        assert server.job.stop() == 0
    assert sorted(s.job.report["outcome"] for s in servers) == ["compiled", "warm", "warm"]


PLUGIN = """import scale
def register():
    from vllm.model_executor.layers.activation import SiluAndMul
    @SiluAndMul.register_oot
    class Scaled(SiluAndMul):
        def forward(self, x):
            return SiluAndMul.forward_native(x) * scale.FACTOR
"""


@pytest.mark.long
def test_a_constant_that_a_plugins_layer_reads_from_another_file(cluster, framework, site):
    framework("vllm")
    site({"plugin.py": PLUGIN, "plugin-1.dist-info/METADATA": "Name: plugin\nVersion: 1"})
    site({"plugin-1.dist-info/entry_points.txt": "[vllm.general_plugins]\np = plugin:register"})
    seen = []
    for factor in ("1", "1  # with a comment", "0"):
        site({"scale.py": f"FACTOR = {factor}"})
        server = Server(cluster, [WARMSTART, "run", "--"])
        seen.append(("Paris" in server.complete(), LOADED in server.log))
        assert server.job.stop() == 0

    assert seen == [(True, False), (True, True), (False, False)]


@pytest.mark.long
def test_another_batch_size_builds_no_cpp_kernel_again(cluster, framework):
    framework("vllm")
    built = []
    for size in ("2", "3"):
        server = Server(cluster, [WARMSTART, "run", "--"], ["--max-num-seqs", size])
        assert "Paris" in server.complete()
        assert COMPILED in server.log
        assert server.job.stop() == 0
        built.append([e for e in server.job.report["compiles"] if e["compiler"] == "inductor-c++"])

    assert len(built[0]) > 5
    assert built[1] == []
