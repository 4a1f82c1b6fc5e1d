import functools
import os
import re
import shutil
import signal
import sys

import pytest
from hypothesis import settings

import servers
from cluster import WARMSTART, WORKLOADS, Cluster, environment

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell that starts the tests in the background ignores it, and commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "real" or "framework" in item.fixturenames:
            item.add_marker(pytest.mark.real)
            item.add_marker(pytest.mark.timeout(1800))
    # The longest first, so that no worker is left with one at the end.
    items.sort(
        key=lambda item: (
            item.path.parent.name != "real",
            not re.search("vllm|compile_for", item.path.name),
        )
    )


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for program in filter(lambda name: not shutil.which(name), marker.args):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"it needs {program}")


@pytest.fixture
def cluster(request):
    with Cluster() as cluster:
        if not request.node.get_closest_marker("real"):
            # Quick tests count lines and requests, which must not depend on this Python's bytecode.
            cluster.env["WARMSTART_NO_BYTECODE"] = "1"
        yield cluster


@pytest.fixture
def toy(cluster):
    """Starts the toy compiler under `warmstart run`. Keywords in capitals are its variables."""

    def start(*options, on=None, args=(), subcommand="run", **variables):
        env = {f"TOY_{name}": str(value) for name, value in variables.items()}
        command = [sys.executable, WORKLOADS / "toy.py", *args]
        return cluster.start([WARMSTART, subcommand, *options, "--", *command], on=on, env=env)

    return start


@pytest.fixture
def prepare(toy):
    """The same under `warmstart compile`."""
    return functools.partial(toy, subcommand="compile")


@pytest.fixture
def site(cluster):
    """Writes modules, by path, where every command of the cluster can import them."""

    def write(files):
        for name, content in files.items():
            path = cluster.shared / "site" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)

    cluster.env["PYTHONPATH"] = str(cluster.shared / "site")
    return write


@pytest.fixture
def only_variables(monkeypatch):
    """Gives this process these variables, and no other of any cloud's."""

    def give(variables):
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return give


@pytest.fixture
def go(cluster):
    """A file that does not exist yet. A toy told to hold waits for it."""
    return cluster.shared / "go"


@pytest.fixture(scope="session")
def s3(framework):
    framework("minio")
    with servers.minio() as server:
        yield server


@pytest.fixture
def bucket(cluster, s3):
    """Makes a new bucket the cluster's store, and returns its name."""
    name = s3.bucket()
    cluster.env |= s3.env | {"WARMSTART_STORE": f"s3://{name}/cache"}
    return name


@pytest.fixture(scope="session")
def root():
    if os.geteuid() != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("it needs root")


@pytest.fixture(scope="session")
def framework():
    """The `bin` of a framework or a server. Outside CI, a test skips if that is missing."""

    def find(name):
        try:
            return environment(name)
        except FileNotFoundError as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(str(error))

    return find
