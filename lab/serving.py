"""Real vLLM and SGLang servers on the CPU."""

import http.client
import json
import socket
import subprocess
import sys
from pathlib import Path

from cluster import environment, free_port, until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPTIONS = ["--max-model-len", "256", "--max-num-batched-tokens", "256", "--max-num-seqs", "4"]
# As in the environment's `lab.env`: every connection stays on loopback.
VARIABLES = {
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}
PROMPT = {"prompt": "The capital of France is", "max_tokens": 4, "temperature": 0}
LOADED, COMPILED = "Directly load AOT compilation", "saved AOT compiled function"

SGLANG_OPTIONS = ["--device", "cpu", "--attention-backend", "torch_native", "--host", "127.0.0.1"]
SGLANG_OPTIONS += ["--context-length", "256", "--max-total-tokens", "2048"]
SGLANG_VARIABLES = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_ASK = """
import json, sys, urllib.request as http
url, body = sys.argv[1:]
request = http.Request(url, body.encode(), {"Content-Type": "application/json"})
print(json.dumps(json.load(http.urlopen(request))["choices"][0]["text"]))
"""


def model_files():
    """Those of MODEL by name, for a hub of the lab's own."""
    fetch = [environment("vllm") / "hf", "download", "--quiet", MODEL]
    fetch += ["--exclude=*/*", "--exclude=*.bin"]
    folder = Path(subprocess.check_output(fetch, text=True).strip())
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


class Server:
    def __init__(
        self,
        cluster,
        prefix=(),
        options=(),
        *,
        on=None,
        env=None,
        key=None,
        socket=None,
        vllm="vllm",
    ):
        self.port, self._socket = free_port(), socket
        bearer = key or (env or {}).get("VLLM_API_KEY")
        self._headers = {"Content-Type": "application/json", "Authorization": f"Bearer {bearer}"}
        argv = [*prefix, environment(vllm) / "vllm", "serve", MODEL, *OPTIONS, *options]
        argv += ["--host", "127.0.0.1", "--port", self.port, *(["--api-key", key] if key else [])]
        argv += ["--uds", socket] if socket else []
        self.job = cluster.start(argv, on=on, env=VARIABLES | (env or {}))

    @property
    def log(self):
        return self.job.out + self.job.err

    def complete(self, **more):
        """Its answer to PROMPT, as soon as it can give one."""
        return until(lambda: self._ask(PROMPT | more), 1500, "vLLM to answer")

    def _ask(self, body):
        assert self.job.process.poll() is None, self.log[-6000:]
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        try:
            if self._socket:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.connect(str(self._socket))
            connection.request("POST", "/v1/completions", json.dumps(body), self._headers)
            return json.load(connection.getresponse())["choices"][0]["text"]
        except (ConnectionError, FileNotFoundError):
            return None
        finally:
            connection.close()


class SGLang:
    """On a host with no network but loopback: its process group listens on every address."""

    def __init__(self, cluster, prefix=(), options=(), *, on=None, env=None):
        self._cluster, self._host = cluster, on or cluster.host(network=False)
        self.port = free_port()
        argv = [*prefix, environment("sglang") / "sglang", "serve", MODEL, *SGLANG_OPTIONS]
        argv += [*options, "--port", self.port]
        self.job = cluster.start(argv, on=self._host, env=SGLANG_VARIABLES | (env or {}))

    @property
    def log(self):
        return self.job.out + self.job.err

    def complete(self, **more):
        """Its answer to PROMPT, once it has warmed up."""
        self.job.says("ready to roll", timeout=900)
        return ask(self._cluster, self._host, self.port, **more)


def ask(cluster, host, port, **more):
    """The answer to PROMPT from a server that only its own host can reach."""
    url, body = f"http://127.0.0.1:{port}/v1/completions", {"model": MODEL} | PROMPT | more
    return cluster.start([sys.executable, "-c", _ASK, url, json.dumps(body)], on=host).result
