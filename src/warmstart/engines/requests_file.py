"""Reads `--requests`: JSON Lines of request bodies, plain or in the OpenAI batch form."""

import io
import json
import re
from pathlib import Path
from typing import Any

import msgspec

from warmstart.errors import WarmstartError, cause

# The largest batch file that OpenAI's own service takes.
LARGEST = 200_000_000
# A plain body goes to the first route whose field it has.
_ROUTES = {
    "messages": "/v1/chat/completions",
    "prompt": "/v1/completions",
    "max_output_tokens": "/v1/responses",
    "instructions": "/v1/responses",
    "input": "/v1/embeddings",
}


class WarmupRequest(msgspec.Struct, frozen=True):
    name: str
    path: str
    body: dict[str, Any]


def read_requests(path: Path) -> list[WarmupRequest]:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST + 1)
        if len(content) > LARGEST:
            raise WarmstartError(f"{path} is larger than 200 MB")
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise WarmstartError(f"cannot read {path} ({cause(error)})") from error
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise WarmstartError(f"{path}, line {number}: it is not UTF-8; save it as that") from error
    lines = enumerate(io.StringIO(text, newline=None), 1)
    requests = [_parse(f"{path}, line {number}", line) for number, line in lines if line.strip()]
    if not requests:
        raise WarmstartError(f"{path} holds no requests")
    return requests


def _parse(name: str, line: str) -> WarmupRequest:
    try:
        record = json.loads(line.lstrip("\ufeff"))  # files joined with `cat` keep their marks
    except (ValueError, RecursionError) as error:
        raise WarmstartError(
            f"{name}: not JSON ({getattr(error, 'msg', error)}); put one object on each line"
        ) from error
    body = record.get("body", record) if isinstance(record, dict) else None
    if not isinstance(body, dict):
        raise WarmstartError(f"{name}: a request must be a JSON object")
    path = next((route for field, route in _ROUTES.items() if field in body), None)
    if body is not record:
        if str(record.get("method", "POST")).upper() != "POST":
            raise WarmstartError(f'{name}: "method" must be POST')
        path = record.get("url", path)
    if path is None:
        raise WarmstartError(
            f'{name}: it needs "messages", "prompt" or "input", or "url" and "body"'
        )
    if not isinstance(path, str) or not re.fullmatch(r"/[!-~]*", path):
        raise WarmstartError(f'{name}: "url" must be a path, such as /v1/chat/completions')
    return WarmupRequest(name, path, body)
