"""What a launcher's own words tell of its program."""

import shlex
import sys

import pytest

from warmstart.engines import launchers


def read(line):
    return launchers.read(shlex.split(line.replace("PY", sys.executable)), {"LR": "3"})


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("exec PY a.py --lr $LR", "a.py --lr 3"),
        ("set -e # it's fine\nN=2\nPY a.py \\\n $N ${M:-4} >log 2>&1", "a.py 2 4"),
        ("echo hello; env A=1 PY a.py", "a.py"),
        ("nice -n 5 timeout -k 1 2.5m stdbuf -oL PY a.py 7", "a.py 7"),
        (
            "PY fetch.py && PY -m vllm.entrypoints.cli.main serve m",
            "-m vllm.entrypoints.cli.main serve m",
        ),
        ("PY fetch.py; PY -m sglang.launch_server --tp 2", "-m sglang.launch_server --tp 2"),
        ("PY -m dynamo.frontend & PY -m dynamo.vllm", "-m dynamo.vllm"),
        ("PY a.py; PY b.py", None),
        ("PY a.py --name $(hostname)", None),
        ("old() {\n PY a.py\n}", None),
        ("declare -x A=1; PY a.py", None),
        ("conda activate x; PY a.py", None),
        (". settings.sh; PY a.py", None),
    ],
)
def test_only_a_plain_script_is_read(script, words):
    launch = read(f"sh -c {shlex.quote(script)}")
    assert (launch and shlex.join(launch.argv[1:])) == words


@pytest.mark.parametrize(
    ("line", "python"),
    [
        ("uv run --frozen a.py", "uv run --frozen python"),
        ("uv run --python /bin/python3 a.py", "uv run --python /bin/python3 python"),
        ("conda run -n ml vllm serve m", "conda run -n ml python"),
        ("uv run sglang serve m", "uv run python"),
        ("uv run bash start.sh a.py", None),
        ("conda run -n ml ./start.sh --config a.py", None),
    ],
)
def test_a_manager_is_asked_for_its_python_and_starts_nothing_else(line, python):
    launch = read(line)
    assert (launch and shlex.join(launch.python)) == python
