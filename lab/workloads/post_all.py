"""post_all.py PORT FILE: posts the paths and bodies in that JSON file, and prints the statuses."""

import contextlib
import http.client
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def post(request):
    path, body = request
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))) as server:
        server.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        reply = server.getresponse()
        reply.read()
        return reply.status


with ThreadPoolExecutor(6) as pool:
    print(json.dumps(list(pool.map(post, json.loads(Path(sys.argv[2]).read_text())))))
