"""Real MinIO behind a proxy that adds one rule of another service, or of a strict policy.

A quirk is given a request and the bucket's `Memory`. It returns a refusal, or None to let it pass.
"""

import collections
import contextlib
import threading
import time
from urllib.parse import unquote, urlsplit

import servers

REGION = "eu-west-1"


class Memory:
    def __init__(self):
        self.written = {}  # names that exist, and when each was last written
        self.tries = collections.Counter()  # writes, by name
        self.refused = []  # names
        self.expired = set()  # access keys


def _is_create(request):
    return request.command == "PUT" and "If-None-Match" in request.headers


def rate(request, memory):
    """Google and Cloudflare: one write a second to a name."""
    if request.command == "PUT" and time.monotonic() - memory.written.get(request.name, -1) < 1:
        return 429, "SlowDown"
    return None


def no_overwrite(request, memory):
    """Google's role for creating objects: what exists can be neither replaced nor deleted."""
    if request.command in ("PUT", "DELETE") and request.name in memory.written:
        return 403, "AccessDenied"
    return None


def timeout(request, memory):
    """S3, when a body arrives too slowly."""
    if request.command == "PUT" and memory.tries[request.name] == 1:
        return 400, "RequestTimeout"
    return None


def conflict(request, memory):
    """S3, when another request is at work on the name."""
    if _is_create(request) and memory.tries[request.name] == 1:
        return 409, "ConditionalRequestConflict"
    return None


def no_bulk_delete(request, memory):
    return (501, "NotImplemented") if urlsplit(request.path).query.startswith("delete") else None


def no_condition(request, memory):
    return (501, "NotImplemented") if _is_create(request) else None


def ignored_condition(request, memory):
    """It needs a public bucket, since the signature covers the header."""
    del request.headers["If-None-Match"], request.headers["Authorization"]


def region(request, memory):
    if f"/{REGION}/" not in request.headers.get("Authorization", ""):
        return 301, "PermanentRedirect", {"x-amz-bucket-region": REGION}
    return None


def expiry(request, memory):
    if any(key in request.headers["Authorization"] for key in memory.expired):
        return 400, "ExpiredToken"
    return None


def denying(methods, folder=""):
    """A policy by prefix. A listing has its folder in the query."""

    def deny(request, memory):
        method = "LIST" if "list-type" in request.path else request.command
        is_denied = method in methods.split() and folder in unquote(request.path)
        return (403, "AccessDenied") if is_denied else None

    return deny


@contextlib.contextmanager
def serving(s3, quirk):
    """Yields the proxy, with its `memory`."""
    memory, lock, writers = Memory(), threading.Lock(), {}

    def refuse(request, refusal):
        """A name is in `written` before MinIO has it. No service refuses for what it lacks yet."""
        if writer := writers.get(request.name):
            writer.join()
        _refuse(request, *refusal)

    def fault(request):
        request.name = urlsplit(request.path).path
        is_write = request.command == "PUT" and "uploadId" not in request.path
        with lock:
            memory.tries[request.name] += is_write
            if refusal := quirk(request, memory):
                memory.refused.append(request.name)
                request.send_error = lambda _: refuse(request, refusal)
                return refusal[0]
            if is_write and not (_is_create(request) and request.name in memory.written):
                memory.written[request.name] = time.monotonic()
                writers[request.name] = threading.current_thread()
            elif request.command == "DELETE":
                memory.written.pop(request.name, None)
        return None

    with servers.proxy(s3.port, fault) as proxy:
        proxy.memory = memory
        yield proxy


def _refuse(request, status, code, headers=None):
    body = f"<Error><Code>{code}</Code></Error>".encode()
    request.send_response(status)
    for name, value in {"Content-Length": len(body), **(headers or {})}.items():
        request.send_header(name, value)
    request.end_headers()
    request.wfile.write(body)
