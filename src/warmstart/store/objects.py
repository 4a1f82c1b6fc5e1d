"""A store in S3, Google Cloud Storage or Azure, through obstore."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from warmstart.store import aws
from warmstart.store.interface import CHUNK, Item, Missing, NotExclusive, StoreError, Transient

# With S3's limit of 10,000 parts this allows 80 GB, and four in flight take 32 MB.
_PART = 8 << 20
_PARTS_IN_FLIGHT = 4
# Deadlines are `Bounded`'s, which go by progress. obstore's own would cut off a long download.
_CLIENT = {"timeout": "24h", "read_timeout": "120s", "connect_timeout": "3s"}
# So are retries, but for this one, which spares a whole upload when one part fails.
_RETRY = {"max_retries": 1, "retry_timeout": timedelta(minutes=3)}
_CLOUDS = ("AWS", "AZURE", "GOOGLE")
_ENDPOINT_VARIABLES = ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT")

# Never dropped: in a forked child that would call on threads that it does not have.
_clients: list[Any] = []


class Objects:
    started_in: int | None = None  # the process that has obstore's threads

    def __init__(self, url: str) -> None:
        self.location = url

    def get(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        wanted: Any = (start, stop) if stop is not None else {"offset": start}
        options = {"range": wanted} if start or stop is not None else {}
        with contextlib.suppress(_PastTheEnd), self._errors("read", name):
            yield from map(bytes, self._client.get(name, options=options).stream(CHUNK))

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        rest, first = iter(chunks), bytearray()
        while len(first) < _PART and (chunk := next(rest, None)) is not None:
            first += chunk
        failures: list[Exception] = []

        def parts() -> Iterator[bytes]:
            try:
                yield from itertools.chain([bytes(first)], rest)
            except Exception as error:
                failures.append(error)
                raise

        try:
            with self._errors("write to"):
                if len(first) < _PART:
                    self._client.put(name, bytes(first), use_multipart=False)
                else:
                    self._client.put(
                        name, parts(), chunk_size=_PART, max_concurrency=_PARTS_IN_FLIGHT
                    )
        except StoreError:
            if len(first) >= _PART and self.location.startswith("s3:"):
                aws.abort_uploads(f"{self.location}/{name}", os.environ)
            if failures:
                raise failures[0] from None
            raise

    def create(self, name: str, content: bytes) -> bool:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        with self._errors("write to"):
            try:
                self._client.put(name, content, mode="create", use_multipart=False)
            except (AlreadyExistsError, PreconditionError):
                return False
            return True

    def list(self, folder: str) -> list[Item]:
        with self._errors("read"):
            found = self._client.list(folder).collect()  # page by page
        return [
            Item(
                each["path"].removeprefix(f"{folder}/"),
                each["size"],
                each["last_modified"].timestamp(),
            )
            for each in found
        ]

    def delete(self, name: str) -> None:
        with contextlib.suppress(Missing), self._errors("write to", name):
            self._client.delete(name)

    def is_world_writable(self) -> bool:
        return False  # a bucket's policy is not ours to read

    def identity(self) -> str:
        return ""

    @functools.cached_property
    def _client(self) -> Any:
        """Made on first use, within a deadline: finding credentials may take a request."""
        from obstore.store import from_url

        Objects.started_in = os.getpid()
        settings = aws.s3_settings(os.environ) if self.location.startswith("s3:") else {}
        endpoints = [settings.get("endpoint"), *map(os.environ.get, _ENDPOINT_VARIABLES)]
        client: dict[str, Any] = dict(_CLIENT)
        allowed = any(os.environ.get(f"{cloud}_ALLOW_HTTP") in ("1", "true") for cloud in _CLOUDS)
        if allowed or any(str(endpoint).startswith("http://") for endpoint in endpoints):
            client["allow_http"] = True  # the user has asked for it by name
        if settings and (bundle := os.environ.get("AWS_CA_BUNDLE")):
            client["root_certificate"] = Path(bundle).read_bytes()
        options: dict[str, Any] = {"client_options": client, "retry_config": _RETRY, **settings}
        _clients.append(from_url(self.location, **options))
        return _clients[-1]

    @contextlib.contextmanager
    def _errors(self, action: str, name: str | None = None) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except Exception as error:  # obstore raises its own kinds, Python's, and a provider's
            status, reason = _explain(error)
            if name and status == 404 and "NoSuchBucket" not in reason:
                raise Missing(f"{name} is not in {self.location}") from None
            if status == 416:
                raise _PastTheEnd from None
            if status == 501 and action == "write to":
                raise NotExclusive(self.location) from None
            passing = status >= 500 or status in (408, 409, 429) or reason in _NETWORK.values()
            kind = Transient if passing else StoreError
            raise kind(f"cannot {action} {self.location} ({reason})") from None


class _PastTheEnd(Exception):
    """A range that starts at an object's end is empty, and no error."""


_NETWORK = {
    "ConnectionRefused": "connection refused",
    "dns error": "no such host",
    "TimedOut": "timed out",
    "InvalidCertificate": "its certificate is not trusted",
    "HttpError": "the connection failed",
}


def _explain(error: Exception) -> tuple[int, str]:
    """A status and a few words. The full text can hold a signed URL or an access key."""
    text = str(error)
    if found := re.search(r"status code: (\d{3}) ?([A-Za-z ]*)", text):
        code = re.search(r"<Code>(\w+)</Code>", text)
        return int(found[1]), f"{found[1]} {code[1] if code else found[2]}".strip()
    if "Wanted range starting at" in text:
        return 416, "416"
    if isinstance(error, FileNotFoundError) and error.errno is None:
        return 404, "404"
    reason = next((words for sign, words in _NETWORK.items() if sign in text), None)
    return 0, reason or re.sub(r"\?\S+", "", text.partition("\n")[0])[:200]
