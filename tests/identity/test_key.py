import json
import shlex
import sys

import pytest

from warmstart.engines import generic
from warmstart.identity.key import Key
from warmstart.identity.programs import find_python, scripts


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("env:TORCH_HUB_TOKEN", "hunter2"),
        ("option:--db-password", "hunter2"),
        ("key:api_key", "hunter2"),
        ("option:--kv-transfer-config", '{"extra": {"password": "hunter2"}}'),
        ("env:TORCHINDUCTOR_REDIS_URL", "redis://user:hunter2@cache"),
        ("option:--model", "https://bucket/model?X-Amz-Signature=hunter2"),
        ("command", "sh -c 'vllm serve m --api-key hunter2'"),
        ("option:--header", "Bearer hunter2"),
        ("env:VLLM_SHOP_DB", "hunter2"),
        ("env:TORCH_MOT_DE_PASSE", "hunter2"),
        ("option:--kv-transfer-config", '{"kv_connector_extra_config": {"db": ["hunter2"]}}'),
        ("option:--kv-transfer-config.kv_connector_extra_config.db", "hunter2"),
        ("option:--model-loader-extra-config", '{"db": "hunter2"}'),
    ],
)
def test_a_password_does_not_count_so_no_guess_can_be_tested(name, value):
    key = Key.of({name: value})

    assert "hunter2" not in str(key.factors)
    assert key == Key.of({name: value.replace("hunter2", "swordfish3")}) or name.startswith("key:")
    assert key.plus("a", "b").factors[name] == key.factors[name]


@pytest.mark.parametrize(
    "words",
    [
        *("--db root:{}@db:3306", "--redis-host :{}@cache", "-p {}", "-p{}", "db.password={}"),
        *("{}", "login {}", "--mot-de-passe {}", "--x={}", "-w {}", "PHRASE={}", "db.word={}"),
        *("--users ann {}", '--cfg {{"a":"{}"}}', "sh -c 'app --x {}'", "bash -lc 'X={} app'"),
        *("--db scott/A{}", "--db-host scott/{}@orcl", "--config 'user admin password {}'"),
        *("--address root:a/b#{}@db", "AKIAEXAMPLE wJalr/K7MDENG/bPxRfi{}"),
        *("--password --{}", "python -c \"password='{}'\"", "scott/{}", "--db scott/{}"),
        *("python -c \"connect('db', 'root', '{}')\"", "--env PGPASS={}"),
    ],
)
def test_nor_does_a_password_among_a_commands_words(words):
    commands = [["app", *shlex.split(words.format(each))] for each in ("swordfish", "winter2027")]

    first, second = (Key.of(generic.describe(each, {}).factors) for each in commands)

    assert first == second


def test_nor_does_a_short_password_that_is_joined_to_its_option():
    first, second = (generic.describe(["mysql", each], {}).factors for each in ("-pab1", "-pxy"))

    assert first == second


def key_of_script(path, text):
    path.write_text(text)
    return Key.of(
        generic.describe(["python" if path.suffix == ".py" else "sh", str(path)], {}).factors
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("main.py", "connect('db', 'root', '{}')"),
        ("main.py", 'WORD = b"{}"  # don\'t tell'),
        ("main.py", 'LOGINS = {{"ann": "{}"}}'),
        ("main.py", 'DSN = """\nuser root\n{}\n"""'),
        ("main.py", "# connect('db', 'root', '{}')"),
        ("main.py", "# password: {}"),
        ("go.sh", "mysql -u root \\\n  -p{}"),
        ("main.py", "# the password is {}"),
        ("main.py", "PASSWORD_PROD_ENV = '{}'"),
        ("main.py", "config = 'bob:{}'"),
        ("go.bash", "export DB_PASSWORD={}"),
        ("go.sh", "export WORD={}\npython main.py"),
    ],
)
def test_nor_does_a_password_in_a_scripts_text(tmp_path, name, text):
    words = "swordfish", "winter2027"

    first, second = (key_of_script(tmp_path / name, text.format(each)) for each in words)

    assert first == second


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("main.py", "LOGIN = {{'password': '4821{}'}}"),
        ("main.py", "PASSWORD: int = 4821{}"),
        ("go.sh", "cat <<END\npassword: 4821{}\nEND"),
        pytest.param("go.sh", "echo " + "QUJD" * 250_000 + "{}", id="embedded data"),
    ],
)
def test_nor_does_a_number_that_is_named_as_one(tmp_path, name, text):
    first, second = (key_of_script(tmp_path / name, text.format(each)) for each in "12")

    assert first == second


@pytest.mark.parametrize(
    "text",
    [
        *("size = 1024{}", "def step{}(): ...", "LLM('org/model-{}')", "f(mode='tune-{}')"),
        *("open('data/part-{}.bin')", "# v{}"),
    ],
)
def test_the_rest_of_a_scripts_text_counts(tmp_path, text):
    first, second = (key_of_script(tmp_path / "main.py", text.format(each)) for each in "12")

    assert first != second


@pytest.mark.parametrize(
    "words",
    [
        "./data/{}",
        "data/{}.bin",
        "--patient-name {}",
        "--template {}",
        "--data /mnt/{}.csv",
        "./{}.csv",
    ],
)
def test_other_private_words_count_but_are_not_shown(words):
    commands = [["app", *words.format(each).split()] for each in ("doe", "roe")]

    first, second = (Key.of(generic.describe(each, {}).factors) for each in commands)

    assert ("doe" in str(first.factors), first.digest == second.digest) == (False, False)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("env:ATEN_CPU_CAPABILITY", ["avx512", "default"]),
        ("env:VLLM_ATTENTION_BACKEND", ["FLASH_ATTN", "TRITON_ATTN"]),
        ("env:TORCH_CUDA_ARCH_LIST", ["8.0 9.0+PTX", "9.0+PTX"]),
        ("command", ["python -m train extra_config.yaml", "python -m serve extra_config.yaml"]),
        ("option:--worker-cls", ["shop.Worker", "shop.Other"]),
        (
            "option:--kv-transfer-config",
            [
                json.dumps({"kv_connector": name, "kv_connector_extra_config": {"layers": is_on}})
                for name in ("NixlConnector", "LMCacheConnectorV1")
                for is_on in (True, False)
            ],
        ),
    ],
)
def test_a_choice_among_what_a_framework_offers_counts(name, values):
    assert len({Key.of({name: value}).digest for value in values}) == len(values)


def test_an_ordinary_value_stays_readable():
    factors = {"option:--max-num-batched-tokens": "256", "package:tokenizers": "0.23"}
    assert Key.of(factors).factors == factors


@pytest.mark.parametrize("pattern", ["option:--seed", "--seed", "seed", "option:*", "se?d"])
def test_ways_to_name_a_factor_to_ignore(pattern):
    assert Key.of({"option:--seed": "1", "cpu": "x"}, [pattern]).factors == {"cpu": "x"}


@pytest.mark.parametrize(
    "head",
    [
        f"#!{sys.executable}\n",
        f"#!/usr/bin/env -S {sys.executable} -u\n",
        f"#!/bin/sh\n'''exec' \"{sys.executable}\" \"$0\" \"$@\"\n' '''\n",
    ],
)
def test_the_interpreter_is_found_behind_a_script_and_a_wrapper(tmp_path, head):
    (tmp_path / "tool").write_text(head)
    (tmp_path / "tool").chmod(0o755)

    assert find_python(["env", "A=1", "tool"], {"PATH": str(tmp_path)}) == sys.executable


def test_a_local_module_is_a_script_and_an_output_file_is_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("serve.py", "out.json"):
        (tmp_path / name).touch()

    found = scripts(["python", "-m", "serve", "out.json"], {"PATH": ""})

    assert [str(path) for path in found] == ["serve.py"]
