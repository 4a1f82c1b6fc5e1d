"""A toy compiler for quick tests. It uses the probe as a real compiler's hooks do.

Each kernel is a file written in place, in two halves, so a kill leaves a bad one that looks
valid. It holds $TOY_MARK, which no key covers: that shows whose code a run got. The kernel named
`uncached` is compiled every time. With $TOY_HASHED, names end in a hash as real ones do.
"""

import argparse
import hashlib
import json
import os
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from _warmstart_probe import catalogue, supervisor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, help="serve; a request for /NAME needs that kernel")
parser.add_argument("--host", default="127.0.0.1")
parser.add_argument("--api-key")
parser.add_argument("--size", default="1")
args = parser.parse_args()
compiled = []
catalogue.confine()  # as the import of a framework does


def hold(variable):
    """Wait for the file that the variable names, if it is set."""
    if path := os.environ.get(variable):
        print(f"holding at {variable}", flush=True)
        while not os.path.exists(path):
            time.sleep(0.02)


def kernel(name):
    path = Path(os.environ["TRITON_CACHE_DIR"], "toy", name)
    if "TOY_HASHED" in os.environ:
        path = path.with_name(f"{name}-{hashlib.sha256(name.encode()).hexdigest()}")
    if name == "uncached" or not supervisor.look_up(path.exists, at=path):
        with supervisor.compiling("toy", f"kernel {name}"):
            compiled.append(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("w") as file:
                print(os.environ.get("TOY_MARK", "plain"), end="", file=file, flush=True)
                hold("TOY_HOLD")
                time.sleep(float(os.environ.get("TOY_SECONDS", 0)))
                print(" code", end="", file=file)
    return path.read_text()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/v1/models":
            return self.answer(200, {"data": [{"id": "toy", "max_model_len": 64}]})
        if self.path != "/health":
            kernel(self.path[1:])
        return self.answer(200, compiled)

    def do_POST(self):
        """Like OpenAI's API, but each body is printed, and needs the kernel named in `user`."""
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(json.dumps([self.path, self.headers["Authorization"], body]), flush=True)
        if body["model"] != "toy" or "messages" in body:
            return self.answer(400, "not supported")
        return self.answer(200, kernel(body.get("user", "sampler")))

    def answer(self, status, value):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_):
        pass


hold("TOY_HOLD_START")
code = {name: kernel(name) for name in os.environ.get("TOY_KERNELS", "main").split()}
print(json.dumps({"compiled": compiled, "code": code}), flush=True)
hold("TOY_HOLD_END")
if args.port:
    HTTPServer((args.host, args.port), Handler).serve_forever()
raise SystemExit(int(os.environ.get("TOY_STATUS", 0)))
