"""Picks the back end for a URL, and keeps the URL's credentials out of messages."""

import os
import re
from urllib.parse import parse_qsl, unquote

from warmstart.errors import WarmstartError
from warmstart.store import is_registry
from warmstart.store.interface import Store

_OBJECT_STORES = ("s3", "gs", "az")
_USER = re.compile(r"(?<=://)[^/]*@")


def open_url(url: str) -> Store:
    scheme = url.partition("://")[0]
    if scheme in _OBJECT_STORES:
        from warmstart.store.objects import Objects

        if not re.fullmatch(r"\w+://[\w.-]+(?:/[^?#]*)?", url):
            raise WarmstartError(
                f"{without_credentials(url)} must be {scheme}://BUCKET or {scheme}://BUCKET/PREFIX,"
                " with any credentials in the environment"
            )
        if Objects.started_in in (None, os.getpid()):
            return Objects(url.rstrip("/"))
        from warmstart.store.delegate import Delegate

        return Delegate(Objects(url.rstrip("/")))

    if is_registry(url):
        from warmstart.store.oci import Registry

        return Registry(url.rstrip("/"))

    import fsspec

    from warmstart.store.filesystems import Filesystem

    known = {*fsspec.available_protocols(), *fsspec.registry}
    if not set(scheme.split("::")) <= known:
        raise WarmstartError(
            f"unknown kind of store {scheme}://; "
            "use a path, s3://, gs://, az://, oci:// or an fsspec URL"
        )
    return Filesystem(url, without_credentials(url), _credentials(url))


def without_credentials(url: str) -> str:
    return _USER.sub("", url).partition("?")[0].rstrip("/")


def _credentials(url: str) -> list[str]:
    found = [user[:-1].rpartition(":")[2] for user in _USER.findall(url)]
    query = url.partition("?")[2]
    found += [query, *(value for _, value in parse_qsl(query))]
    return [form for each in found if each for form in (each, unquote(each))]
