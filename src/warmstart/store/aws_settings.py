"""Finds S3's settings where the AWS command line does. obstore reads only a few variables."""

import os
import re
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from typing import Any

import msgspec

from warmstart.errors import WarmstartError

# botocore renews credentials 15 minutes before they lapse, and obstore asks 5 before this does.
_ASK_AGAIN = timedelta(minutes=10)
_CHINA = "cn-"
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")  # the last is obstore's


class S3Settings(msgspec.Struct, frozen=True):
    region: str
    endpoint: str  # the user's own, if any
    ca_bundle: str
    addressing: str  # "auto", "path" or "virtual"
    fips: bool
    dual_stack: bool
    credentials: Any  # botocore's; None if obstore finds them itself

    @classmethod
    def find(cls) -> "S3Settings":
        """Each from its variable, or else from the profile."""
        environ, (profile, services) = os.environ, _profile()
        own = profile.get("s3") or {}

        def setting(name: str, section: Mapping[str, str] = {}) -> str:
            found = environ.get(f"AWS_{name.upper()}") or section.get(name) or profile.get(name)
            return found or ""

        def is_on(name: str, section: Mapping[str, str] = {}) -> bool:
            return setting(name, section).lower() == "true"

        endpoints = (
            *map(environ.get, _ENDPOINTS),
            (services.get("s3") or {}).get("endpoint_url"),
            profile.get("endpoint_url"),
        )
        endpoint = next(filter(None, endpoints), "")
        region = environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION")
        return cls(
            region=region or profile.get("region") or "",
            endpoint="" if is_on("ignore_configured_endpoint_urls") else endpoint.rstrip("/"),
            ca_bundle=os.path.expanduser(setting("ca_bundle")),
            addressing=own.get("addressing_style") or "auto",
            fips=is_on("use_fips_endpoint"),
            dual_stack=is_on("use_dualstack_endpoint", own),
            credentials=_credentials(),
        )

    def options(self, bucket: str) -> dict[str, Any]:
        """For obstore."""
        endpoint, is_virtual = self._address(bucket)
        is_ignored = not self.endpoint and any(map(os.environ.get, _ENDPOINTS))
        options = {
            "region": self.region,
            # Otherwise obstore chooses, which has variables of its own, as for S3 Express.
            "endpoint": endpoint if is_ignored or not self._is_usual else "",
            "virtual_hosted_style_request": is_virtual,
            "credential_provider": self.credentials and self._provide,
            "disable_bulk_delete": True,  # Google's and Alibaba's S3 have none
        }
        return {name: value for name, value in options.items() if value}

    def url_of(self, bucket: str) -> str:
        endpoint, is_virtual = self._address(bucket)
        return f"{endpoint}/{'' if is_virtual else bucket}"

    def keys(self) -> Any:
        return self.credentials and self.credentials.get_frozen_credentials()

    @property
    def _is_usual(self) -> bool:
        is_special = self.fips or self.dual_stack or self.region.startswith(_CHINA)
        return not (self.endpoint or is_special or self.addressing == "virtual")

    def _address(self, bucket: str) -> tuple[str, bool]:
        """The endpoint, and whether the bucket is in its host name."""
        domain = "amazonaws.com.cn" if self.region.startswith(_CHINA) else "amazonaws.com"
        service = f"s3{'-fips' * self.fips}{'.dualstack' * self.dual_stack}"
        endpoint = self.endpoint or f"https://{service}.{self.region or 'us-east-1'}.{domain}"
        scheme, _, host = endpoint.partition("://")
        is_auto = self.addressing == "auto" and not (self.endpoint or self._is_usual)
        is_wanted = is_auto or self.addressing == "virtual"
        is_address = re.match(r"\[|[0-9.]+(?:[:/]|$)", host)
        # A certificate's wildcard stands for one label.
        label = r"[a-z0-9][a-z0-9-]+" if scheme == "https" else r"[a-z0-9][a-z0-9.-]+"
        if is_wanted and not is_address and re.fullmatch(label, bucket):
            return f"{scheme}://{bucket}.{host}", True
        return endpoint, False

    def _provide(self) -> dict[str, Any]:
        keys = self.keys()
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(timezone.utc) + _ASK_AGAIN,
        }


def _profile() -> tuple[dict[str, Any], dict[str, Any]]:
    """With its `services` section. botocore's parser loads in a tenth of the time of the rest."""
    name = os.environ.get("AWS_DEFAULT_PROFILE") or os.environ.get("AWS_PROFILE") or "default"
    profile: dict[str, Any] = {}
    config: dict[str, Any] = {}
    if path := _file("AWS_CONFIG_FILE", "~/.aws/config"):
        from botocore.configloader import load_config

        config = load_config(path)
        profile |= config["profiles"].get(name, {})
    if path := _file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"):
        from botocore.configloader import raw_config_parse

        profile |= raw_config_parse(path).get(name, {})
    return profile, config.get("services", {}).get(profile.get("services"), {})


def _file(variable: str, default: str) -> str | None:
    path = os.path.expanduser(os.path.expandvars(os.environ.get(variable) or default))
    return path if os.path.isfile(path) else None


def _credentials() -> Any:
    """Keys in the environment need no botocore, which takes 0.3 s and 30 MB to load."""
    get = os.environ.get
    has_keys = get("AWS_ACCESS_KEY_ID") and get("AWS_SECRET_ACCESS_KEY")
    is_unsigned = get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true")
    if is_unsigned or (has_keys and not (get("AWS_PROFILE") or get("AWS_DEFAULT_PROFILE"))):
        return None
    import botocore.session

    # Profiles, single sign-on, web identity, and the roles of containers and instances.
    if (credentials := botocore.session.Session().get_credentials()) is None:
        raise WarmstartError("no AWS credentials were found")
    credentials.get_frozen_credentials()  # here, a failure keeps its message
    return credentials
