import shlex
import sys

import pytest

from cluster import WARMSTART
from warmstart.engines import openai, recognise
from warmstart.engines.command import ALONE, Endpoint, Model
from warmstart.identity.fit import Program

BASE = "sglang serve org/model --context-length 256 --tp-size 2"


def describe(line, **environ):
    return recognise(shlex.split(line), {"PATH": "", **environ})


def program(line, **more):
    command = describe(line)
    factors = {n: v for n, v in command.factors.items() if n not in command.harmless}
    return Program.of(factors | {"program": command.name} | more)


@pytest.mark.parametrize(
    "line",
    [
        f"{BASE} --port 1 --host 0.0.0.0 --api-key k --served-model-name a --log-level-http=info",
        f"{BASE} --log-requests --nccl-init-addr 10.0.0.1:5000 --served a --download /mnt",
        "/opt/bin/sglang serve --model org/model --tensor-parallel-size=2 --context-length 256",
        "sglang serve --tp 4 --context-length 256 --tensor-parallel 2 --model-p org/model",
    ],
)
def test_replicas_share_their_factors(line):
    assert describe(line).factors == describe(BASE).factors


@pytest.mark.parametrize(
    "extra",
    ["--base-gpu-id 2", "--gpu-id-step 2", "--dtype half", "--enable-torch-compile", "--new -1"],
)
def test_any_other_option_counts_and_keeps_its_own_cache_apart(extra):
    assert describe(f"{BASE} {extra}").factors != describe(BASE).factors
    assert not program(f"{BASE} {extra}").fits("sglang", program(BASE).factors)


@pytest.mark.parametrize(
    "line",
    [
        f"{BASE} --tool-call-parser qwen --random-seed 1 --mem-frac 0.5",
        "python -m sglang.launch_server --model org/model --context-length 256 --tp 2",
    ],
)
def test_a_harmless_difference_is_in_the_key_and_is_borrowed_across(line):
    assert describe(line).factors != describe(BASE).factors
    assert program(line).fits("sglang", program(BASE).factors)


@pytest.mark.parametrize("cache", ["sglang-jit", "deep-gemm"])
def test_kernels_are_borrowed_from_another_model_but_not_from_another_sglang(cache):
    own = program(BASE, gpu="H100", **{"package:sglang": "1.0.1"})
    other = program("sglang serve org/other", gpu="H100", **{"package:sglang": "1.0.1"}).factors

    assert own.fits(cache, other)
    assert not own.fits(cache, {**other, "package:sglang": "0.5.23"})


def test_deep_gemms_folder_keeps_its_own_needs_though_sglang_names_it_too():
    own = program(BASE)
    assert not own.fits("deep-gemm", {**own.factors, "package:deep-gemm": "2"})


def test_a_config_file_is_read_as_options_and_the_command_line_wins(tmp_path):
    lines = ["model-path: org/model", "context-length: 99", "tensor-parallel-size: 2"]
    lines += ["port: 9000", "api-key: in-the-file", "log-requests: false"]
    (config := tmp_path / "c.yaml").write_text("\n".join(lines))

    command = describe(f"sglang serve --context-length 256 --config {config}")

    assert command.factors == describe(BASE).factors
    assert command.health == Endpoint("http://127.0.0.1:9000/health")
    assert command.api_key == dict(command.settings)["--api-key"] == "in-the-file"


@pytest.mark.parametrize(
    ("option", "file"),
    [
        ("--model-path ", "config.json"),
        ("--speculative-draft-model ", "config.json"),
        ("--lora-paths sql=", "adapter_config.json"),
    ],
)
def test_a_local_models_configuration_counts_and_its_weights_do_not(tmp_path, option, file):
    line = f"{BASE} {option}{tmp_path}"
    (tmp_path / file).write_text('{"layers": 2}')
    before = program(line)

    (tmp_path / "model.safetensors").write_text("retrained")
    assert program(line) == before
    (tmp_path / file).write_text('{"layers": 3}')
    assert not program(line).fits("sglang", before.factors)


def test_the_tokenizer_draft_model_and_adapters_are_found(tmp_path):
    command = describe(
        f"""{BASE} --revision v2 --tokenizer-path org/words --download-dir /big
        --speculative-draft-model org/small --speculative-draft-load-format dummy
        --lora-paths org/a b=org/b c={tmp_path} '{{"lora_name": "d", "lora_path": "org/d"}}'"""
    )

    assert command.models == [
        Model("org/model", "v2", folder="/big"),
        Model("org/model", "v2", weights=False),
        Model("org/words", "v2", weights=False),
        Model("org/small", weights=False, folder="/big"),
        Model("org/small", weights=False),
        *map(Model, ["org/a", "org/b", "org/d"]),
    ]
    assert describe(BASE, SGLANG_USE_MODELSCOPE="true").models == []


@pytest.mark.parametrize(
    ("line", "health"),
    [
        (BASE, Endpoint("http://127.0.0.1:30000/health")),
        (f"{BASE} --host :: --port 1 --ssl-certfile c", Endpoint("https://[::1]:1/health")),
        (f"{BASE} --nnodes 2 --node-rank 0", Endpoint("http://127.0.0.1:30000/health")),
        (f"{BASE} --nnodes 2 --node-rank 1", None),
        (f"{BASE} --encoder-only --grpc-mode", None),
        ("sglang generate --model-path org/model", None),
        ("python -m sglang.bench_serving --port 1", None),
    ],
)
def test_health_url(line, health):
    assert describe(line).health == health


def test_nodes_that_meet_at_one_address_are_members_of_one_job():
    line = f"{BASE} --nnodes 2 --dist-init-addr 10.0.0.1:5000"
    head, second = describe(line).member, describe(f"{line} --node-rank 1").member

    assert (str(head), str(second), head.job) == ("0 of 2", "1 of 2", second.job)
    assert describe(line.replace("5000", "5001")).member.job != head.job
    assert describe(f"{line} --use-ray").member == ALONE
    assert describe(BASE, SLURM_STEP_NUM_TASKS="4", SLURM_PROCID="1").member == ALONE


def test_only_sglang_is_warmed_up_with_its_own_parameters():
    def fields(owner):
        return {field for request in openai.built_in(256, owner) for field in request.body}

    assert fields("sglang") - fields("vllm") == {"repetition_penalty", "min_p"}


def test_the_graph_that_each_start_dumps_is_no_compile(cluster):
    code = """import os, pathlib, time
folder = pathlib.Path(os.environ["SGLANG_CACHE_DIR"], "rank_0_0")
folder.mkdir(parents=True, exist_ok=True)
(folder / f"computation_graph_{time.time()}.py").write_text("graph")"""

    job = cluster.start([WARMSTART, "compile", sys.executable, "-c", code]).finish()

    assert "pass 1 compiled nothing" in job.err


def test_deep_gemm_is_led_to_one_folder_whatever_the_user_has_set(cluster):
    script = 'test "$SGLANG_DG_CACHE_DIR" = "$DG_JIT_CACHE_DIR"'

    job = cluster.run("sh", "-c", script, env={"SGLANG_DG_CACHE_DIR": "/mnt/own"}).finish()

    assert "in place of SGLANG_DG_CACHE_DIR=/mnt/own" in job.err
