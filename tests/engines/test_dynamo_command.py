import http.server
import json
import shlex
import threading

import pytest

from warmstart.commands.warmup import warm_up
from warmstart.engines import recognise
from warmstart.engines.command import Endpoint
from warmstart.engines.requests_file import WarmupRequest
from warmstart.errors import WarmstartError

BASE = "python -m dynamo.vllm --model org/model -tp 2"


def describe(line=BASE, **environ):
    return recognise(shlex.split(line), {"PATH": "", **environ})


def counted(command):
    return {name: value for name, value in command.factors.items() if name not in command.harmless}


def test_vllms_options_are_read_as_vllm_serve_reads_them():
    options = "--model org/model --max_model_len 9 --seed 1 --nnodes 2 -r 1 --master-addr head"
    worker = describe(f"python -m dynamo.vllm {options}")
    server = describe(f"vllm serve {options}")

    assert counted(worker) == counted(server)
    assert (worker.models, worker.member) == (server.models, server.member)
    assert [each.name for each in worker.models] == ["org/model"]
    assert (str(worker.member), worker.model_cache) == ("1 of 2", "vllm")
    assert [each.name for each in describe("python -m dynamo.vllm").models] == ["Qwen/Qwen3-0.6B"]


def test_replicas_share_their_factors():
    line = f"{BASE} --namespace b --router-mode kv --no-tcp-tls-insecure --served-model-name x"
    environ = {"DYN_SYSTEM_PORT": "9090", "DYN_NAMESPACE": "b", "DYN_VLLM_KV_EVENT_PORT": "1"}

    assert describe(line, **environ).factors == describe().factors


def test_a_parser_is_borrowed_across_and_what_sets_up_the_engine_is_not():
    parser = describe(f"{BASE} --dyn-tool-call-parser hermes")

    assert (parser.factors != describe().factors, counted(parser)) == (True, counted(describe()))
    assert counted(describe(f"{BASE} --disaggregation-mode decode")) != counted(describe())
    assert counted(describe(DYN_VLLM_DISAGGREGATION_MODE="decode")) != counted(describe())


@pytest.mark.parametrize(
    ("options", "environ", "url"),
    [
        ("", {}, "http://127.0.0.1:9090/health"),
        ("", {"DYN_SYSTEM_HOST": "::", "DYN_SYSTEM_HEALTH_PATH": "/up"}, "http://[::1]:9090/up"),
        *(("", {"DYN_SYSTEM_PORT": port}, None) for port in ("", "-1", "0")),
        ("", {"DYN_SYSTEM_STARTING_HEALTH_STATUS": "ready"}, None),
        ("--headless", {}, None),
        ("", {"DYN_VLLM_HEADLESS": "true"}, None),
        ("--no-headless", {"DYN_VLLM_HEADLESS": "true"}, "http://127.0.0.1:9090/health"),
    ],
)
def test_health_url(options, environ, url):
    health = describe(f"{BASE} {options}", **{"DYN_SYSTEM_PORT": "9090"} | environ).health
    assert (health and health.url) == url


def test_compile_says_that_a_worker_alone_cannot_be_warmed_up(capfd):
    health = describe(DYN_SYSTEM_PORT="9090").health

    warm_up(health, None, [])
    assert "no warm-up, so only its start is proven" in capfd.readouterr().err
    with pytest.raises(WarmstartError, match="start its front end in the same command"):
        warm_up(health, None, [WarmupRequest("mine", "/v1/completions", {})])


def test_the_long_prompt_fits_the_context_that_the_front_end_states():
    lengths = []

    class FrontEnd(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"data": [{"id": "m", "context_window": 256}]}')

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            lengths.append(str(body.get("prompt")).count(" a"))
            self.do_GET()

    with http.server.HTTPServer(("127.0.0.1", 0), FrontEnd) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        warm_up(Endpoint(f"http://127.0.0.1:{server.server_port}/"), None, [])
        server.shutdown()

    assert 200 < max(lengths) < 256
