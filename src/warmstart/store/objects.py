"""A store in S3, Google Cloud Storage or Azure, through obstore."""

import contextlib
import itertools
import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from warmstart.store import aws, azure, google
from warmstart.store.aws_settings import S3Settings
from warmstart.store.interface import (
    CHUNK,
    Item,
    Missing,
    NotExclusive,
    Store,
    StoreError,
    Throttled,
    Transient,
)

# With S3's limit of 10,000 parts this allows 80 GB, and four in flight take 32 MB.
_PART = 8 << 20
_PARTS_IN_FLIGHT = 4
# Deadlines are `Bounded`'s, which go by progress. obstore's own would cut off a long download.
_CLIENT = {"timeout": "24h", "read_timeout": "120s", "connect_timeout": "3s"}
# So are retries, but for this one, which spares a whole upload when one part fails.
_RETRY = {"max_retries": 1, "retry_timeout": timedelta(minutes=3)}
_CLOUDS = ("AWS", "AZURE", "GOOGLE")
_ENDPOINT_VARIABLES = ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT")
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired")
_ELSEWHERE = ("Redirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException")

# Never dropped: in a forked child that would call on threads that it does not have.
_clients: list[Any] = []
_connecting = threading.Lock()


class Objects(Store):
    started_in: int | None = None  # the process that has obstore's threads

    def __init__(self, url: str) -> None:
        self.location, self._bucket = url, url.split("/")[2]
        self._is_s3 = url.startswith("s3:")
        self._made: Any = None
        self._s3: S3Settings | None = None
        self._keys: Any = None  # that the client began with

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
            if len(first) >= _PART and self._is_s3:
                aws.abort_uploads(f"{self.location}/{name}")
            if failures:
                raise failures[0] from None
            raise

    def create(self, name: str, content: bytes) -> bool:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        with self._errors("write to", is_create=True):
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

    def abort_uploads(self, before: float, *, dry_run: bool) -> Sequence[str]:
        return (
            [*aws.abort_old_uploads(self.location, before, dry_run=dry_run)] if self._is_s3 else []
        )

    @property
    def _client(self) -> Any:
        """Made on first use, within a deadline: finding credentials may take a request."""
        if self._made is None:
            Objects.started_in = os.getpid()
            with _connecting:
                if self._made is None and self._is_s3:
                    self._use(S3Settings.find())
                elif self._made is None:
                    self._connect((google if self.location.startswith("gs:") else azure).options())
        return self._made

    def _use(self, s3: S3Settings) -> None:
        self._connect(s3.options(self._bucket), s3.ca_bundle)
        self._s3, self._keys = s3, s3.keys()

    def _connect(self, options: dict[str, Any], ca_bundle: str = "") -> None:
        from obstore.store import from_url

        endpoints = [options.get("endpoint"), *map(os.environ.get, _ENDPOINT_VARIABLES)]
        client: Any = dict(_CLIENT)
        allowed = any(os.environ.get(f"{cloud}_ALLOW_HTTP") in ("1", "true") for cloud in _CLOUDS)
        if allowed or any(str(endpoint).startswith("http://") for endpoint in endpoints):
            client["allow_http"] = True  # the user has asked for it by name
        if ca_bundle:
            client["root_certificate"] = Path(ca_bundle).read_bytes()
        options = {"client_options": client, "retry_config": _RETRY, **options}
        with _overruling(options.get("endpoint", "") if self._is_s3 else ""):
            self._made = from_url(self.location, **options)
        _clients.append(self._made)

    def _adapt(self, error: Exception, reason: str) -> bool:
        """Whether S3 has asked for another region or for new keys, and now gets them."""
        if not (self._s3 and reason.endswith(_EXPIRED + _ELSEWHERE)):
            return False
        with _connecting, contextlib.suppress(Exception):  # the first failure is the one to tell
            s3 = self._s3
            if reason.endswith(_EXPIRED) and s3.credentials:
                found = replace(S3Settings.find(), region=s3.region)
                if found.keys() != self._keys:
                    self._use(found)
                return True  # whoever renews them may be a moment late
            if reason.endswith(_ELSEWHERE):
                named = re.search(r"<Region>([\w-]+)</Region>", str(error))
                region = named[1] if named else aws.region_of(self._bucket, s3)
                if region and re.fullmatch(r"[\w-]+", region):
                    if region != s3.region:  # or else another thread was quicker
                        self._use(replace(s3, region=region))
                    return True
        return False

    @contextlib.contextmanager
    def _errors(
        self, action: str, name: str | None = None, *, is_create: bool = False
    ) -> Iterator[None]:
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
            if is_create and (status == 501 or reason.endswith("NotImplemented")):
                raise NotExclusive(self.location) from None
            kind = Transient if self._adapt(error, reason) else _kind(status, reason)
            raise kind(f"cannot {action} {self.location} ({reason})") from None


@contextlib.contextmanager
def _overruling(endpoint: str) -> Iterator[None]:
    """In obstore 0.12 this variable beats any endpoint that it is given."""
    value = os.environ.get(name := "AWS_ENDPOINT_URL_S3")
    if not (value and endpoint) or value.rstrip("/") == endpoint:
        yield
        return
    os.environ[name] = endpoint
    try:
        yield
    finally:
        os.environ[name] = value


def _kind(status: int, reason: str) -> type[StoreError]:
    if status == 429:
        return Throttled
    if status == 501 or "Immutable" in reason:  # Azure's retention policies answer with 409
        return StoreError
    is_passing = status >= 500 or status in (408, 409) or reason.endswith("RequestTimeout")
    return Transient if is_passing or reason in _NETWORK.values() else StoreError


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
    if "redirect without LOCATION" in text:
        return 301, "301 PermanentRedirect"
    if "Wanted range starting at" in text:
        return 416, "416"
    if isinstance(error, FileNotFoundError) and error.errno is None:
        return 404, "404"
    reason = next((words for sign, words in _NETWORK.items() if sign in text), None)
    return 0, reason or re.sub(r"\?\S+", "", text.partition("\n")[0])[:200]
