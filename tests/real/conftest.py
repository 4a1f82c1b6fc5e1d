import json
import shutil
import sys

import pytest

from cluster import WARMSTART, WORKLOADS
from hub import Hub


@pytest.fixture
def examine(cluster, prepare, toy):
    """What `doctor` finds amiss with the store. If it approves, `compile` must keep its word."""

    def run(host=cluster.host):
        doctor = cluster.start([WARMSTART, "doctor", "--json", sys.executable], on=host())
        if doctor.process.wait() == 0:
            prepare(on=host()).finish().says("proven")
            assert toy("--error-on-compile", on=host()).result["compiled"] == []
        return {
            each["check"].removeprefix("store: "): each["status"]
            for each in json.loads(doctor.out)
            if each["check"].startswith("store: ")
            if each["status"] != "ok" and each["check"] != "store: speed"
        }

    return run


@pytest.fixture
def hub(cluster):
    with Hub() as hub:
        cluster.env |= hub.env | {"HF_HOME": str(cluster.shared / "builder")}
        cluster.env["WARMSTART_NO_BYTECODE"] = "1"
        yield hub


@pytest.fixture
def client():
    return "vllm"


@pytest.fixture
def start(cluster, hub, framework, client):
    """Runs a line in a project whose Python has that environment's packages."""
    (project := cluster.shared / "project").mkdir()
    shutil.copy(WORKLOADS / "hub_reader.py", project / "reader.py")
    (project / "vllm").write_text(
        f"#!{framework(client)}/python\n{(project / 'reader.py').read_text()}"
    )
    (project / "vllm").chmod(0o755)
    cluster.env["PATH"] = f"{project}:{framework(client)}:{cluster.env['PATH']}"

    def start(words, line="vllm serve org/m", cache="builder", env=None, **more):
        prefix = [WARMSTART, *words.split(), "--"] if words else []
        argv = line.split() if isinstance(line, str) else line
        env = {"HF_HOME": str(cluster.shared / cache)} | (env or {})
        return cluster.start([*prefix, *argv], cwd=project, env=env, **more)

    return start
