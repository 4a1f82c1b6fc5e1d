import shlex

import pytest

from warmstart.engines import recognise
from warmstart.engines.command import Endpoint

BASE = "vllm serve org/model --max-model-len 256 -tp 2"


def describe(line):
    return recognise(shlex.split(line), {"PATH": ""})


@pytest.mark.parametrize(
    "line",
    [
        f"{BASE} --port 8001 --host 127.0.0.7 --api-key one two --served-model-name a b",
        f"{BASE} --uvicorn-log-level=debug --no-enable-log-requests --gpu_memory_utilization 0.5",
        "vllm serve --port 8001 org/model --tensor-parallel-size=2 --max_model_len 256",
        "/opt/bin/vllm serve --model org/model -tp 1 -tp 2 --max-model-len 256",
        f"""{BASE} --compilation-config '{{"cache_dir": "/shared/a"}}'""",
        f"{BASE} -cc.cache_dir=/shared/b",
    ],
)
def test_replicas_share_their_factors(line):
    assert describe(line).factors == describe(BASE).factors


@pytest.mark.parametrize(
    "extra",
    ["--dtype half", "--enforce-eager", "-O1", "-cc.mode=0", "--new-option", "--max-model-len -1"],
)
def test_any_other_option_counts(extra):
    assert describe(f"{BASE} --port 1 {extra}").factors != describe(BASE).factors


def test_the_last_of_two_opposed_flags_wins():
    on, off = "--enable-lora", "--no-enable-lora"
    assert describe(f"{BASE} {on} {off}").factors == describe(f"{BASE} {off}").factors
    assert describe(f"{BASE} {off} {on}").factors == describe(f"{BASE} {on}").factors


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_is_read_as_options_and_the_command_line_wins(tmp_path, encoding):
    config = tmp_path / "config.yaml"
    lines = ["# café", "model: org/model", "max_model_len: 99", "tensor-parallel-size: 2"]
    lines += ["port: 9000", "api-key: [in-the-file]", "compilation-config:", "  cache_dir: /x"]
    config.write_text("\r\n".join(lines), encoding=encoding)

    command = describe(f"vllm serve --max-model-len 256 --config {config}")

    assert command.factors == describe(BASE).factors
    assert command.health == Endpoint("http://127.0.0.1:9000/health")
    assert ("--api-key", "in-the-file") in command.settings


@pytest.mark.parametrize("content", ["a: [", "- a list", ""])
def test_a_bad_config_file_is_left_for_vllm_to_refuse(tmp_path, content):
    (tmp_path / "c.yaml").write_text(content)
    assert "option:--config" in describe(f"{BASE} --config {tmp_path}/c.yaml").factors


def test_a_local_models_configuration_counts_and_its_weights_do_not(tmp_path):
    (tmp_path / "config.json").write_text('{"num_hidden_layers": 2}')
    before = describe(f"vllm serve {tmp_path}").factors

    (tmp_path / "model.safetensors").write_text("retrained")
    assert describe(f"vllm serve {tmp_path}").factors == before
    (tmp_path / "config.json").write_text('{"num_hidden_layers": 3}')
    assert describe(f"vllm serve {tmp_path}").factors != before


@pytest.mark.parametrize(
    ("line", "health"),
    [
        (BASE, Endpoint("http://127.0.0.1:8000/health")),
        (f"{BASE} --host :: --port 1 --ssl-certfile c", Endpoint("https://[::1]:1/health")),
        (f"{BASE} --uds /run/v.sock", Endpoint("http://127.0.0.1:8000/health", "/run/v.sock")),
        (f"{BASE} --headless", None),
        (f"{BASE} --port http", None),
        ("python -m vllm.entrypoints.openai.api_server", Endpoint("http://127.0.0.1:8000/health")),
        ("vllm bench latency", None),
    ],
)
def test_health_url(line, health):
    assert describe(line).health == health


def test_the_devices_that_code_is_generated_for_always_count():
    command = recognise(["vllm", "serve", "a/b", "--device-ids", "4,5"], {})

    assert "option:--device-ids" in command.factors.keys() - command.harmless


@pytest.mark.parametrize(
    "before", ["--trust-remote-code", "--enable-lora", "--dtype half", "--seed=1", "-cc.mode 0"]
)
def test_the_model_may_come_after_any_option(before):
    command = describe(f"vllm serve {before} org/model")

    assert command.factors == describe(f"vllm serve org/model {before}").factors
    assert [each.name for each in command.models] == ["org/model"]


def test_an_abbreviation_is_its_option():
    short = "vllm serve org/model --max-model-len 256 --tensor-parallel 2 --gpu-memory-util 0.5"
    assert describe(short).factors == describe(BASE).factors


@pytest.mark.parametrize("text", ['{{"org/model": "{}"}}', "other place\r\norg/model {}\r\n"])
def test_a_redirected_model_is_its_folder(tmp_path, text):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "redirects").write_text(text.format(tmp_path))
    environ = {"VLLM_MODEL_REDIRECT_PATH": str(tmp_path / "redirects")}

    command = recognise(shlex.split(BASE), environ)

    assert command.models == []
    assert "model:config.json" in command.factors
    assert [each.name for each in command.weights] == [str(tmp_path)]


def test_a_fields_lists_are_joined():
    one, two = """-cc.custom_ops '["a"]'""", """-cc.custom_ops '["b"]'"""
    assert describe(f"{BASE} {one} {two}").factors != describe(f"{BASE} {two}").factors
