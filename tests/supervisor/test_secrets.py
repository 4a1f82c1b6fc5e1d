"""No secret in a manifest, a report or a message, however its option is spelled."""

import json
import string
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster import WARMSTART, WORKLOADS
from warmstart.identity.key import Key
from warmstart.identity.secrets import redact, secret_values

SECRET = "hunter2-Zq8x"
SPELLINGS = [
    *(
        [option, SECRET]
        for option in ("--accessToken", "--db-pass", "--api-keys", "--mot-de-passe")
    ),
    ["--api-key", "first-key-1", SECRET],
    [f"--login={SECRET}"],
    [f"-p{SECRET}"],
    ["-p", SECRET],
    [SECRET],
    [f"db.login={SECRET}"],
    ["--cfg", json.dumps({"hub": {"hfToken": SECRET}})],
    ["--config", json.dumps({"anything": [SECRET]})],
    ["--conn", f"AccountName=x;AccountKey={SECRET}"],
    ["--endpoint", f"https://hooks.example.com/services/{SECRET}"],
    ["--model", f"https://user:{SECRET}@example.com"],
    ["--header", f"X-Session: {SECRET}"],
]


@pytest.fixture
def script(cluster):
    """The toy, taking any arguments."""
    path = cluster.shared / "any.py"
    path.write_text(f"import runpy, sys; del sys.argv[1:]; runpy.run_path('{WORKLOADS}/toy.py')")
    return path


@pytest.mark.parametrize("words", SPELLINGS, ids=lambda words: words[0].replace(SECRET, "_"))
@pytest.mark.needs("zstd")
def test_nothing_that_warmstart_writes_holds_it(cluster, script, words):
    command = "--", sys.executable, script, *words
    shell = "--", "sh", "-c", subprocess.list2cmdline(map(str, command[1:]))

    jobs = [cluster.run("--error-on-compile", *each).finish(123) for each in (command, shell)]
    jobs += [cluster.run(*command).finish()]
    looks = [cluster.start([WARMSTART, "why", *command, "--more"]).finish(1)]
    looks += [cluster.start([WARMSTART, "ls", "--json"]).finish()]

    written = [job.out + job.err for job in jobs + looks] + [str(job.report) for job in jobs]
    stored = subprocess.check_output(["zstd", "-dc", *cluster.snapshots()])
    assert SECRET not in f"{written} {stored}"


@given(
    st.text(string.ascii_lowercase + "-", min_size=1, max_size=12).map("--x{}q".format),
    st.text(string.ascii_letters + string.digits, min_size=8).map("Z{}".format),
)
def test_the_value_of_an_unknown_option_counts_only_as_a_hash(option, value):
    key = Key.of({f"option:{option}": value})

    assert value not in str(key.factors) + str(redact(["app", option, value, f"{option}={value}"]))
    assert key.digest != Key.of({f"option:{option}": value + "2"}).digest


def test_plain_words_stay_readable():
    command = "python -m app serve org/model --lr 3e-4 --sizes 1,2,4 --dtype float16 ./data"
    assert redact(command.split()) == command.split()


@pytest.mark.parametrize(
    ("name", "value"),
    [("--input-key", "input_ids"), ("--eos-token", "<|endoftext|>"), ("TOKEN_FILE", "/run/token")],
)
def test_what_only_sounds_like_a_secret_is_not_searched_for(name, value):
    assert secret_values([(name, value)]) == {}


@pytest.mark.parametrize(
    "value", ["1000 " * 50 + "z", "op=" * 90 + " x=y", "a=" * 50_000, "://" * 30_000]
)
def test_a_repetitive_value_is_judged_at_all(value):
    """Each of these would keep a regular expression that backtracks at work for hours."""
    assert redact(["app", "--x", value])[2].endswith("REDACTED")
    assert secret_values([("X", value)]) == {}


def test_a_refused_file_is_not_published_by_a_run_that_lacks_the_variable(cluster, toy):
    host = cluster.host()
    first = toy(on=host, MARK=SECRET, TOKEN=SECRET).finish()

    second = toy(on=host, KERNELS="main more").finish()

    assert all("holds the value of TOY_TOKEN" in job.err for job in (first, second))
    assert cluster.snapshots() == []


def test_a_secret_in_what_a_reader_compiled_is_not_published_by_a_later_writer(cluster, toy):
    host = cluster.host()
    toy("--read-only", on=host, MARK=SECRET, TOKEN=SECRET).finish()

    assert "holds the value of TOY_TOKEN" in toy(on=host).finish().err
    assert cluster.snapshots() == []


def test_the_user_can_overrule_a_false_alarm(prepare):
    refused = prepare(MARK=SECRET, TOKEN=SECRET).finish(125)
    assert "give --not-secret=TOY_TOKEN" in refused.err

    assert prepare("--not-secret=TOY_TOKEN", MARK=SECRET, TOKEN=SECRET).finish()


def test_a_cache_that_is_named_with_a_password(cluster, site):
    site({"sglang.py": ""})
    place = f"redis://user:{SECRET}@cache"
    code = "import os; os.environ['SGLANG_CACHE_DIR'] = os.environ['PLACE']; import sglang"

    job = cluster.run(sys.executable, "-c", code, env={"PLACE": place, "NUMBA_CACHE_DIR": place})

    assert job.finish().err.count("_CACHE_DIR=REDACTED") == 2
