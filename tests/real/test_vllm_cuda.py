"""The CUDA build of vLLM on the stand-in GPU. Compiles are counted as ptxas and nvcc start.

This shows what compiles, and nothing of results or of time on a GPU.
"""

import pytest

import null_gpu
import traffic
from cluster import WARMSTART, WORKLOADS, until
from cuda_serving import COMPILED, CONTEXT, LOADED, CudaServer, model_folder

RUN, COMPILE = [WARMSTART, "run"], [WARMSTART, "compile"]
SEALED = [*RUN, "--error-on-compile", "--offline", "--read-only"]
AS_IN_THE_CHART = [*RUN, "--on-compile", "error-until-ready", "--offline", "--read-only"]
HARMLESS = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
# What killed a strict server: a chat's default number of logprobs is 0, which vLLM does not warm.
CHAT = {"messages": [{"role": "user", "content": "Hello"}], "logprobs": True, "max_tokens": 2}
long = pytest.mark.long
hours = pytest.mark.timeout(7200)


@pytest.fixture
def compilers(cluster, framework):
    framework("gpu")
    cluster.env |= (counter := null_gpu.Compilers(cluster.shared / "compilers")).env
    cluster.env["HOME"] = str(cluster.shared / "local/cache")
    return counter


def in_store(cluster, pattern):
    """The files of that name in the latest snapshot."""
    return {*unpacked(cluster).glob(pattern)}


def unpacked(cluster):
    latest = max(cluster.snapshots(), key=lambda path: int(path.name.partition("-")[0]))
    if not (folder := cluster.shared / latest.name).exists():
        script = 'mkdir "$1" && zstd -dc "$0" | tar -xC "$1"'
        cluster.start(["sh", "-c", script, latest, folder]).finish()
    return folder


@pytest.mark.parametrize(
    ("model", "options", "env"),
    [
        pytest.param("dense", [], {}, id="dense"),
        pytest.param("moe", [], {}, id="moe", marks=[long, hours]),
        pytest.param("fp8", [], {}, id="fp8", marks=[long, hours]),
        pytest.param("hybrid", [], {}, id="hybrid", marks=[long, hours]),
        pytest.param("dense", ["-tp", "2"], {}, id="tp2", marks=[long, hours]),
        pytest.param("dense", ["-dp", "2"], {}, id="dp2", marks=[long, hours]),
        pytest.param(
            "dense", [], {"VLLM_USE_FLASHINFER_SAMPLER": "1"}, id="sampler", marks=[long, hours]
        ),
    ],
)
def test_after_compile_no_start_and_no_request_compiles(cluster, compilers, model, options, env):
    built = CudaServer(cluster, COMPILE, model, options, env=env).job.finish(timeout=7000)
    assert (built.report["outcome"], built.report["redone"]) == ("proven", {})
    assert built.report["warnings"] == []
    runs = compilers.take()
    assert runs["triton"] == len(in_store(cluster, "**/triton/*/*.cubin")) > 0  # each only once
    assert runs["deep-gemm"] == len(in_store(cluster, "**/*deep-gemm/cache/*/*.cubin"))

    strict = CudaServer(cluster, SEALED, model, options, env=env)
    strict.complete()
    requests = [("/v1/chat/completions", CHAT), *traffic.requests(22, 300, CONTEXT)]
    answers = strict.ask_all(requests)
    assert [each for each in answers if each[0] != 200] == []
    assert strict.job.stop() == 0

    other = CudaServer(cluster, RUN, model, [*options, *HARMLESS], env=env)
    other.complete()
    assert other.job.stop() == 0

    assert compilers.take() == {}
    for server in (strict, other):
        assert (server.job.report["compiles"], server.job.report["redone"]) == ([], {})
        assert (LOADED in server.log, COMPILED in server.log) == (COMPILED in built.out, False)


@long
def test_under_the_charts_defaults_a_missing_kernel_costs_one_compile(cluster, compilers):
    """The snapshot is of a server that was sent no request, and so lacks the kernel for CHAT."""
    builder = CudaServer(cluster, RUN)
    builder.complete()
    assert builder.job.stop() == 0
    compilers.take()

    metrics = cluster.shared / "metrics.prom"
    server = CudaServer(cluster, [*AS_IN_THE_CHART, "--metrics", metrics])
    server.complete()
    assert compilers.take() == {}
    assert [server.ask("/v1/chat/completions", CHAT)[0] for _ in range(3)] == [200] * 3

    assert compilers.take() == {"triton": 1}
    assert "warning: compiling triton kernel _topk_log_softmax_kernel" in server.log
    until(lambda: 'phase="after_ready"} 1.0' in metrics.read_text())
    assert server.job.stop() == 0


@long
@hours
@pytest.mark.alone
def test_three_cold_fp8_servers_on_two_hosts_run_nvcc_once_for_each_kernel(cluster, compilers):
    first, second = cluster.host(), cluster.host()
    # FlashInfer's copy of DeepGEMM is left to the test above, as it takes minutes to build.
    env = {"VLLM_BLOCKSCALE_FP8_GEMM_FLASHINFER": "0"}
    servers = [CudaServer(cluster, RUN, "fp8", on=on, env=env) for on in (first, first, second)]
    for server in servers:
        server.complete()
    used = [
        {*host.path(host.work_dir).glob("*/cache/deep-gemm/cache/*")} for host in (first, second)
    ]
    assert [server.job.stop() for server in servers] == [0] * 3

    runs = compilers.take()
    published = {path.parent.name for path in in_store(cluster, "**/deep-gemm/cache/*/*.cubin")}
    assert [{path.name for path in each} for each in used] == [published] * 2
    assert runs["deep-gemm"] == len(published) > 5
    assert runs["triton"] == len(in_store(cluster, "**/triton/*/*.cubin"))
    assert [server.job.report["warnings"] for server in servers] == [[]] * 3


@long
def test_a_script_with_vllm_llm(cluster, compilers, framework):
    command = framework("gpu") / "python", WORKLOADS / "cuda_llm.py", model_folder("dense")
    cluster.env |= null_gpu.variables()
    cluster.start([*COMPILE, *command]).finish()
    assert compilers.take()["triton"] > 0

    assert "tokens: 4" in cluster.start([*SEALED, *command]).finish().out
    assert compilers.take() == {}


@long
def test_with_vllms_own_cache_off_kernels_are_still_shared(cluster, compilers):
    cluster.env["VLLM_DISABLE_COMPILE_CACHE"] = "1"
    built = CudaServer(cluster, COMPILE).job.finish(timeout=1500)
    assert "so every start traces the model" in built.err
    compilers.take()

    server = CudaServer(cluster, SEALED)
    server.complete()

    assert compilers.take() == {}
    assert server.job.stop() == 0


PLUGIN = """import os
PASSWORD = "MARKER-plugin"
def register():
    from vllm.model_executor.layers.activation import SiluAndMul

    @SiluAndMul.register_oot
    class Scaled(SiluAndMul):
        def __init__(self, *args, **named):
            super().__init__(*args, **named)
            self.factors = {"silu": float(os.environ["FACTOR"])}
            if "LARGE" in os.environ:
                self.factors["unused"] = bytearray(64_000_001)

        def forward(self, x):
            return SiluAndMul.forward_native(x) * self.factors["silu"]
"""


@long
def test_what_a_plugins_layer_keeps_is_in_the_models_key(cluster, compilers, site):
    site({"shop.py": PLUGIN, "shop-1.dist-info/METADATA": "Name: shop\nVersion: 1"})
    site({"shop-1.dist-info/entry_points.txt": "[vllm.general_plugins]\nshop = shop:register"})

    def log(**env):
        (server := CudaServer(cluster, RUN, env=env)).complete()
        assert server.job.stop() == 0
        return server.log

    assert [LOADED in log(FACTOR=each) for each in "112"] == [False, True, False]
    assert not any(b"MARKER-" in file.read_bytes() for file in in_store(cluster, "**/model"))
    unsure = log(FACTOR="1", LARGE="1")
    assert "is not cached, since it reads an array of over 64 MB" in unsure
    assert (LOADED in unsure, COMPILED in unsure) == (False, False)


FIELDS = """
import json
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
print(json.dumps([[*kind.model_fields] for kind in (CompletionRequest, ChatCompletionRequest)]))
"""


@long
def test_the_random_requests_draw_on_all_of_vllms_parameters(cluster, framework):
    job = cluster.start([framework("gpu") / "python", "-c", FIELDS], env=null_gpu.variables())
    drawn = {name for _, body in traffic.requests(22, 300, CONTEXT) for name in body}

    assert {name for names in job.result for name in names} - traffic.LEFT_OUT == drawn
