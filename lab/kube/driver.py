"""Drives the cluster that `up` starts, and releases of the chart in it. For tests."""

import contextlib
import ctypes
import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from cluster import ROOT

IMAGE, ADDRESS = "localhost/warmstart:1", "10.99.0.1"
_ASK = """
import sys, urllib.request as http
url, body = sys.argv[1:]
request = http.Request(url, body.encode() or None, {"Content-Type": "application/json"})
print(http.urlopen(request, timeout=600).read().decode())
"""


@contextlib.contextmanager
def node():
    """It ends with its standard input, so also if the tests are killed."""
    argv = [ROOT / "lab/kube/up", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as up:
        assert up.stdout.readline(), "the cluster did not start"
        up.stdin.write(b"\n")
        up.stdin.flush()
        up.stdout.readline()  # so `cat` is running
        inside = psutil.Process(up.pid).children(recursive=True)
        yield Node(next(each for each in inside if each.cmdline() == ["cat"]))


class Node:
    def __init__(self, inside):
        self._pid, self._env = inside.pid, inside.environ()
        self.folder = Path(self._env["STATE"])

    def run(self, *argv, given="", fails=False):
        """Its output, or if it is meant to fail its errors."""
        argv = ["nsenter", f"--target={self._pid}", "--mount", "--net", *map(str, argv)]
        done = subprocess.run(argv, env=self._env, input=given, capture_output=True, text=True)
        assert bool(done.returncode) == fails, f"{argv[4:]}\n{done.stdout}\n{done.stderr}"
        return done.stderr if fails else done.stdout

    def expose(self, url):
        """Let pods reach a server on the caller's loopback. Returns its URL as they see it."""
        port = urlsplit(url).port

        def listen():  # in a thread of its own, since that stays in the node's network
            with open(f"/proc/{self._pid}/ns/net") as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
            return socket.create_server((ADDRESS, port))

        def relay(listener):
            while True:
                with contextlib.suppress(ConnectionError):  # pods outlive the server
                    ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                    for way in (ends, ends[::-1]):
                        threading.Thread(target=_copy, args=way, daemon=True).start()

        with ThreadPoolExecutor(1) as visitor:
            listener = visitor.submit(listen).result()
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        return url.replace("127.0.0.1", ADDRESS)

    def ask(self, url, body=None):
        body = json.dumps(body) if body else ""
        return json.loads(self.run(sys.executable, "-c", _ASK, url, body))


class Release:
    """In a namespace of its own, which enforces the Pod Security level `restricted`."""

    def __init__(self, node):
        self.node, self.namespace = node, f"test-{os.urandom(3).hex()}"
        self.folder = node.folder / self.namespace
        self.folder.mkdir()
        self.values = {"image": IMAGE, "env": {}, "volumes": [], "volumeMounts": []}
        level = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apply("Namespace", self.namespace, labels=level)

    def close(self):
        self.kubectl("delete", "deployments,jobs,pods", "--all", "--grace-period=1")

    def kubectl(self, *argv, **more):
        return self.node.run("kubectl", "--namespace", self.namespace, *argv, **more)

    def helm(self, *argv, **more):
        return self.node.run("helm", "--namespace", self.namespace, *argv, **more)

    def apply(self, kind, name, labels=None, **fields):
        metadata = {"name": name, "labels": labels}
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}
        self.kubectl("apply", "-f", "-", given=json.dumps(manifest))

    def claim(self, folder):
        """Of a volume that ignores fsGroup, as most shared ones do. Returns its name."""
        name = f"{self.namespace}-{os.urandom(3).hex()}"
        both, size = {"accessModes": ["ReadWriteMany"]}, {"storage": "1Gi"}
        volume = {"capacity": size, "hostPath": {"path": str(folder)}}
        self.apply("PersistentVolume", name, spec=both | volume)
        claim = {"volumeName": name, "resources": {"requests": size}}
        self.apply("PersistentVolumeClaim", name, spec=both | claim)
        return name

    def mount(self, folder, at=None):
        """Show a folder of the host in every pod."""
        name = self.claim(folder)
        self.values["volumes"] += [{"name": name, "persistentVolumeClaim": {"claimName": name}}]
        mount = {"name": name, "mountPath": str(at or folder), "readOnly": True}
        self.values["volumeMounts"] += [mount]

    def roll_out(self, verb, *options, **more):
        """`helm install` or `helm upgrade`, with the values as they now are."""
        argv = [verb, "app", ROOT / "chart", "--values=-", "--timeout=40m", *options]
        return self.helm(*argv, given=json.dumps(self.values), **more)

    def pods(self, component):
        """Oldest first, and without those that are ending."""
        chosen = f"--selector=app.kubernetes.io/component={component}"
        order = "--sort-by=.metadata.creationTimestamp"
        found = json.loads(self.kubectl("get", "pods", chosen, order, "-o", "json"))["items"]
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def log(self, pod, *options):
        return self.kubectl("logs", pod["metadata"]["name"], *options)

    def settled(self):
        """The replicas, once the rollout is over."""
        described = self.refusal()
        assert not described, described
        return self.pods("serve")

    def refusal(self):
        """`kubectl describe pod` for a replica that is stopped before the rollout is over."""
        while not (stopped := list(filter(_was_stopped, self.pods("serve")))):
            found = json.loads(self.kubectl("get", "deployments", "-o", "json"))["items"]
            if all(map(_is_rolled_out, found)):
                return ""
            time.sleep(2)
        return self.kubectl("describe", "pod", stopped[0]["metadata"]["name"])

    def collect(self):
        """Run the CronJob now, and return its log."""
        name = f"gc-{os.urandom(3).hex()}"
        self.kubectl("create", "job", name, "--from=cronjob/app-gc")
        self.kubectl("wait", f"job/{name}", "--for=jsonpath={.status.conditions}", "--timeout=5m")
        pod = self.pods("gc")[-1]
        assert pod["status"]["phase"] == "Succeeded", self.log(pod)
        return self.log(pod)

    def take_a_core(self):
        """With an unrelated pod. All pods that share cores then have one fewer."""
        container = {
            "name": "pause",
            "image": "localhost/pause:1",
            "resources": {"limits": {"cpu": 1, "memory": "64Mi"}},
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 1,
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        self.apply("Pod", "neighbour", spec={"containers": [container]})
        self.kubectl("wait", "pod/neighbour", "--for=condition=Ready", "--timeout=5m")


def _was_stopped(pod):
    fields = "initContainerStatuses", "containerStatuses"
    return any(each["lastState"] for field in fields for each in pod["status"].get(field, ()))


def _is_rolled_out(deployment):
    status = deployment["status"]
    counts = {status.get(each, 0) for each in ("replicas", "updatedReplicas", "readyReplicas")}
    is_seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return is_seen and counts == {deployment["spec"]["replicas"]}


def _copy(source, target):
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 20):
            target.sendall(chunk)
        target.shutdown(socket.SHUT_WR)
