"""Picks the back end for a URL, and keeps the URL's credentials out of messages."""

import os
import re
from collections.abc import Callable
from urllib.parse import parse_qsl, unquote

from warmstart.errors import WarmstartError
from warmstart.store.interface import Store

_USER = re.compile(r"(?<=://)[^/]*@")


def open_url(url: str) -> Store:
    return _BACK_ENDS.get(url.partition("://")[0], _open_with_fsspec)(url)


# Each imports its back end only when it is called, since their clients are slow to import.


def _open_bucket(url: str) -> Store:
    from warmstart.store.objects import Objects

    if not re.fullmatch(r"\w+://[\w.-]+(?:/[^?#]*)?", url):
        scheme = url.partition("://")[0]
        raise WarmstartError(
            f"{without_credentials(url)} must be {scheme}://BUCKET or {scheme}://BUCKET/PREFIX,"
            " with any credentials in the environment"
        )
    if Objects.started_in in (None, os.getpid()):
        return Objects(url.rstrip("/"))
    from warmstart.store.delegate import Delegate

    return Delegate(Objects(url.rstrip("/")))


def _open_registry(url: str) -> Store:
    if re.match(r"[^/]+//[^/:@]+@[\w-]+(?:/|$)", url):  # fsspec's name for Oracle's object storage
        return _open_with_fsspec(url)
    from warmstart.store.oci import Registry

    return Registry(url.rstrip("/"))


def _open_with_fsspec(url: str) -> Store:
    import fsspec

    from warmstart.store.filesystems import Filesystem

    scheme = url.partition("://")[0]
    known = {*fsspec.available_protocols(), *fsspec.registry}
    if not set(scheme.split("::")) <= known:
        raise WarmstartError(
            f"unknown kind of store {scheme}://; "
            "use a path, s3://, gs://, az://, oci:// or an fsspec URL"
        )
    return Filesystem(url, without_credentials(url), _credentials(url))


_BACK_ENDS: dict[str, Callable[[str], Store]] = {
    **dict.fromkeys(("s3", "gs", "az"), _open_bucket),
    **dict.fromkeys(("oci", "oci+http"), _open_registry),
}


def without_credentials(url: str) -> str:
    return _USER.sub("", url).partition("?")[0].rstrip("/")


def _credentials(url: str) -> list[str]:
    found = [user[:-1].rpartition(":")[2] for user in _USER.findall(url)]
    query = url.partition("?")[2]
    found += [query, *(value for _, value in parse_qsl(query))]
    return [form for each in found if each for form in (each, unquote(each))]
