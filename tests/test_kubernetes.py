"""The manifests: their schemas, and their commands with the user and mounts that they ask."""

import os
import sys

import kubernetes_validate
import pytest
import yaml

from cluster import ROOT, WARMSTART, WORKLOADS, free_port
from users import READ_ONLY_ROOT, as_user, open_to_all

MANIFESTS = {
    document["kind"]: document
    for file in (ROOT / "examples/kubernetes").iterdir()
    for document in yaml.safe_load_all(file.read_text())
}


@pytest.mark.parametrize("kind", sorted(MANIFESTS))
def test_a_manifest_fits_its_schema_and_a_misspelt_one_does_not(kind):
    kubernetes_validate.validate(MANIFESTS[kind], "1.34", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(MANIFESTS[kind] | {"spek": {}}, "1.34", strict=True)


def container_of(kind):
    spec = MANIFESTS[kind]["spec"]
    [container] = spec.get("jobTemplate", {"spec": spec})["spec"]["template"]["spec"]["containers"]
    return container


def test_the_job_builds_what_the_deployment_runs():
    job, server = container_of("Job"), container_of("Deployment")
    assert all(job[field] == server[field] for field in ("image", "args", "resources", "envFrom"))


@pytest.fixture
def pod(cluster, root):
    (volume := cluster.shared / "volume").mkdir()
    del cluster.env["WARMSTART_STORE"], cluster.env["WARMSTART_NO_BYTECODE"]
    cluster.env["PATH"] = f"{WARMSTART.parent}:{cluster.env['PATH']}"

    def start(kind, args=(), env=None):
        container = container_of(kind)
        user = container["securityContext"]["runAsUser"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        os.chown(volume, user, user)
        mounts = [
            f"mount --bind -o {'ro' if each.get('readOnly') else 'rw'} {volume} {each['mountPath']}"
            if each["name"] == "shared"
            else f"mount -t tmpfs tmpfs {each['mountPath']}"
            for each in container["volumeMounts"]
        ]
        setup = [open_to_all(), mounts[0], READ_ONLY_ROOT, *mounts[1:]]
        host = cluster.host(setup=" && ".join(setup))
        env = (
            {"TMPDIR": "", "WARMSTART_WORK_DIR": ""} | MANIFESTS["ConfigMap"]["data"] | (env or {})
        )
        return as_user(cluster, user, [*container["command"], *args], on=host, env=env)

    return start


def test_the_commands_run_with_a_toy_server(pod):
    port = free_port()
    toy = [sys.executable, WORKLOADS / "toy.py", "--port", port]
    ready = {"WARMSTART_READY": f"http://127.0.0.1:{port}/health"}
    pod("Deployment", toy, ready).finish(123)

    assert "proven" in pod("Job", toy, ready).finish().err
    pod("CronJob").finish()

    assert "cannot" not in pod("Deployment", toy, ready).says('"compiled": []').err
