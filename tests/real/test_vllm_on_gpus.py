"""What matters in vLLM only on a GPU. Its real functions are called, with no model or device."""

import json

import pytest

from cluster import WARMSTART, free_port

KEYS = """
import json, torch, types, vllm.envs
from torch._subclasses.fake_tensor import FakeTensorMode
from vllm.compilation.wrapper import TorchCompileWithNoGuardsWrapper
from vllm.config import CacheConfig, DeviceConfig, VllmConfig, set_current_vllm_config
from vllm.v1.worker import startup_plan

class Model(torch.nn.Module, TorchCompileWithNoGuardsWrapper):
    def forward(self): ...

def key(executor, rank, device):
    config = VllmConfig(device_config=DeviceConfig("cpu"))
    config.parallel_config.distributed_executor_backend = executor
    config.parallel_config.rank, config.compilation_config.mode = rank, 2
    model = Model()
    with set_current_vllm_config(config):
        TorchCompileWithNoGuardsWrapper.__init__(model)
    with FakeTensorMode():
        model.weight = torch.nn.Parameter(torch.empty(1, device=device), requires_grad=False)
    return vllm.envs.compile_factors().get("warmstart_device")

def plan(share):
    config = VllmConfig(cache_config=CacheConfig(gpu_memory_utilization=share))
    return startup_plan.compute_plan_fingerprint(config, 0, 1)

startup_plan.current_platform = types.SimpleNamespace(
    get_device_capability=str, get_device_name=str, get_device_total_memory=int
)
print(json.dumps({
    "devices": [key("ray", 0, "cuda:4"), key("ray", 0, "cuda:0"), key("mp", 8, "cuda:0")],
    "plans": len({plan(0.9), plan(0.9), plan(0.5)}),
}))
"""
NETWORK = """
from vllm.utils import flashinfer
print(int(flashinfer.has_nvidia_artifactory()))
"""


@pytest.fixture
def python(framework):
    return framework("vllm") / "python"


def test_its_keys_hold_a_ranks_device_and_a_plans_share_of_memory(cluster, python):
    job = cluster.run(python, "-c", KEYS)

    assert job.result == {"devices": ["cuda:4", None, None], "plans": 2}
    assert job.report["warnings"] == []


def test_an_offline_server_picks_the_kernels_that_its_builder_did(cluster, python):
    site = cluster.start([python, "-um", "http.server", "-b", "127.0.0.1", port := free_port()])
    cluster.env["FLASHINFER_CUBINS_REPOSITORY"] = f"http://127.0.0.1:{port}"
    site.says("Serving")

    built = cluster.start([WARMSTART, "compile", python, "-c", NETWORK]).finish()
    asked = site.err.count("GET")
    strict = cluster.run("--error-on-compile", "--offline", python, "-c", NETWORK)
    ordinary = cluster.run("--offline", python, "-c", NETWORK)

    assert "install flashinfer-cubin" in json.dumps(built.report["warnings"])
    assert (built.result, strict.result, ordinary.result) == (1, 1, 0)
    assert site.err.count("GET") == asked == 1
