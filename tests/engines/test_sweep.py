"""What the warm-up of a GPU server sends. `real/test_vllm_cuda.py` shows that it is enough."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from warmstart.commands.warmup import warm_up
from warmstart.engines.command import Endpoint
from warmstart.engines.sweep import Sweep, sizes


class Server:
    """Has vLLM's limits, and notes the kernel that its sampler would take for chosen logprobs."""

    def __init__(self, context=256, most_logprobs=20):
        self.context, self.most_logprobs = context, most_logprobs
        self.bodies, self.kernels, self.beside = [], set(), 0

    def completes(self, body):
        prompts = body["prompt"] if isinstance(body["prompt"][0], list) else [body["prompt"]]
        assert all(0 < len(each) <= self.context - body["max_tokens"] for each in prompts)
        if body.get("logprobs", 0) > self.most_logprobs:
            return False
        self.bodies.append(body | {"prompts": prompts})
        if chosen := body.get("logprob_token_ids"):
            self.kernels.add(kernel(self.beside, len(chosen)))
        return True

    @contextlib.contextmanager
    def busy_with(self, body):
        self.beside = body.get("logprobs", 0)
        yield
        self.beside = 0


def kernel(logprobs, chosen):
    columns = max(logprobs, chosen)
    return logprobs, (columns - 1).bit_length(), (columns + 1) % 16 == 0


def test_it_reaches_each_kernel_for_logprobs_that_the_servers_limits_allow():
    Sweep(server := Server(most_logprobs=33), 256, None).run("vllm")

    assert server.kernels == {kernel(n, chosen) for n in range(34) for chosen in range(1, 257)}
    assert {body.get("prompt_logprobs") for body in server.bodies} == {None, *range(34)}


def test_it_keeps_to_the_servers_context_and_batch():
    Sweep(server := Server(context=40), 40, 4).run("sglang")

    short = [body["prompts"] for body in server.bodies if body.get("ignore_eos")]
    assert {*map(len, short)} == {2, 3, 4}
    assert {len(body["prompts"][0]) for body in server.bodies} >= {*range(1, 39)}
    assert {body["logprobs"] for body in server.bodies if body.get("echo")} == {*range(21)}
    assert not any("logprob_token_ids" in body for body in server.bodies)


def test_sizes_are_of_each_class_at_each_scale():
    found = sizes(16_384)
    for power in range(6, 14):
        assert {each % 16 for each in found if 2**power <= each < 2 ** (power + 1)} >= {0, 1, 8}
    assert sum(found) < 500_000


class Overloaded(BaseHTTPRequestHandler):
    """As vLLM with `--max-num-queued-reqs 8`."""

    def do_GET(self):
        self.answer(200, {"data": [{"id": "model", "max_model_len": 16}]})

    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("prompt", "")
        is_too_much = len(prompt) > 8 and isinstance(prompt[0], list)
        self.server.refused += is_too_much
        self.answer(503 if is_too_much else 200, {})

    def answer(self, status, value):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_):
        pass


def test_a_batch_beyond_the_servers_queue_is_a_limit_and_no_failure():
    with HTTPServer(("127.0.0.1", 0), Overloaded) as server:
        server.refused = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        warm_up(Endpoint(f"http://127.0.0.1:{server.server_port}/"), None, [], has_gpu=True)
        server.shutdown()
    assert server.refused > 0
