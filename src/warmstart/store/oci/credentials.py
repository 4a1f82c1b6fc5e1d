"""A registry's login, from where Docker, Podman and Kubernetes keep them."""

import base64
import contextlib
import fnmatch
import json
import os
import re
import subprocess
from pathlib import Path

import msgspec

from warmstart.errors import cause
from warmstart.store.interface import StoreError

DOCKER_HUB = "docker.io", "index.docker.io", "registry-1.docker.io"
_HUB_IN_HELPERS = "https://index.docker.io/v1/"
_HELPER_PATIENCE = 30


class Login(msgspec.Struct, frozen=True):
    """Its fields are those of an entry in Docker's config."""

    auth: str = ""
    username: str = ""
    password: str = ""
    refresh_token: str = msgspec.field(default="", name="identitytoken")

    @property
    def basic(self) -> str:
        pair = base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        return f"Basic {self.auth.strip() or pair}" if self.auth or self.username else ""


class _Config(msgspec.Struct, rename="camel"):
    auths: dict[str, Login] = {}
    cred_helpers: dict[str, str] = {}
    creds_store: str = ""


def find_login(host: str, repository: str) -> Login:
    """An empty one if there is none: the registry may let anyone read."""
    names = DOCKER_HUB if host in DOCKER_HUB else (host,)
    for config in map(_read, _files()):
        helper = next(filter(None, map(config.cred_helpers.get, names)), config.creds_store)
        if helper and (login := _ask(helper, _HUB_IN_HELPERS if host in DOCKER_HUB else host)):
            return login
        # A pull secret's entry may be for one path of a registry, or for many hosts.
        for entry in sorted(config.auths, key=lambda e: (-len(_bare(e)), "*" in e)):
            pattern, slash, path = _bare(entry).partition("/")
            is_for_host = any(_matches(name, pattern) for name in names)
            is_for_path = f"{repository}/".startswith(path + slash)
            if is_for_host and is_for_path and config.auths[entry] != Login():
                return config.auths[entry]
    return Login()


def _files() -> list[Path]:
    if named := os.environ.get("REGISTRY_AUTH_FILE"):
        return [Path(named)]
    docker = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    podman = f"{runtime}/containers" if runtime else f"/run/containers/{os.getuid()}"
    found = f"{docker}/config.json", f"{docker}/.dockerconfigjson", f"{podman}/auth.json"
    return [Path(each) for each in found if os.path.isfile(each)]


def _read(path: Path) -> _Config:
    try:
        return msgspec.convert(json.loads(path.read_bytes().strip() or "{}"), _Config)
    except (OSError, ValueError) as error:
        raise StoreError(f"cannot read the registry's login in {path} ({cause(error)})") from None


def _bare(entry: str) -> str:
    """Older entries are URLs, such as `https://index.docker.io/v1/`."""
    return re.sub(r"^https?://|/(?:v[12]/?)?$", "", entry)


def _matches(host: str, pattern: str) -> bool:
    """As for the kubelet, a wildcard stands for one label."""
    labels, wanted = host.lower().split("."), pattern.lower().split(".")
    is_like = len(labels) == len(wanted) and all(map(fnmatch.fnmatchcase, labels, wanted))
    return host == pattern or is_like


def _ask(helper: str, server: str) -> Login | None:
    program = f"docker-credential-{helper}"
    try:
        done = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_PATIENCE
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StoreError(f"cannot run {program} for {server} ({cause(error)})") from None
    with contextlib.suppress(ValueError, KeyError, TypeError):  # it has none for this server
        found = json.loads(done.stdout)
        if found["Username"] == "<token>":
            return Login(refresh_token=found["Secret"])
        return Login(username=found["Username"], password=found["Secret"])
    return None
