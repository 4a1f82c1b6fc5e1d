"""What obstore leaves undone for S3: settings from all of AWS's usual places, and tidying up."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta, timezone
from typing import Any

from warmstart.console import say
from warmstart.errors import WarmstartError, cause

# botocore renews credentials 15 minutes before they lapse, and obstore asks 5 before this does.
_ASK_AGAIN = timedelta(minutes=10)


def s3_settings(environ: Mapping[str, str]) -> dict[str, Any]:
    """Keys in the environment need no botocore, which takes 0.3 s and 30 MB to load."""
    settings: dict[str, Any] = {
        "region": environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION"),
        "endpoint": environ.get("AWS_ENDPOINT_URL_S3") or environ.get("AWS_ENDPOINT_URL"),
    }
    if environ.get("AWS_SKIP_SIGNATURE", "").lower() not in ("1", "true"):
        has_keys = environ.get("AWS_ACCESS_KEY_ID") and environ.get("AWS_SECRET_ACCESS_KEY")
        if not (has_keys and any(settings.values())) or environ.get("AWS_PROFILE"):
            settings = _from_botocore() | {name: value for name, value in settings.items() if value}
    return {name: value for name, value in settings.items() if value}


def abort_uploads(url: str, environ: Mapping[str, str]) -> None:
    """obstore 0.12 leaves a multipart upload open, and billed, when one of its parts fails."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    with contextlib.suppress(Exception):  # the upload's own failure is the one to tell
        client = _client(environ)
        for upload in client.list_multipart_uploads(Bucket=bucket, Prefix=key).get("Uploads", []):
            if upload["Key"] == key:
                client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=upload["UploadId"])


def abort_old_uploads(url: str, before: float, *, dry_run: bool) -> Iterator[str]:
    """Those of killed writers, in the store at `url`. Yields their names."""
    bucket, _, prefix = f"{url}/".removeprefix("s3://").partition("/")
    ours = re.compile(rf"{re.escape(prefix)}(v1/(?:snapshots|entries|scratch)/.*)").fullmatch
    try:
        client = _client(os.environ)
        # The whole bucket's, since MinIO takes a prefix for a whole name.
        for page in client.get_paginator("list_multipart_uploads").paginate(Bucket=bucket):
            for upload in page.get("Uploads", []):
                if (found := ours(key := upload["Key"])) and upload[
                    "Initiated"
                ].timestamp() < before:
                    if not dry_run:
                        client.abort_multipart_upload(
                            Bucket=bucket, Key=key, UploadId=upload["UploadId"]
                        )
                    yield found[1]
    except Exception as error:  # botocore has many kinds, and the rest of `gc` can go on
        say(f"cannot look for abandoned uploads in {url} ({cause(error)})")


def _client(environ: Mapping[str, str]) -> Any:
    import botocore.config
    import botocore.session

    settings = s3_settings(environ)
    quick = botocore.config.Config(connect_timeout=3, read_timeout=5, retries={"max_attempts": 0})
    return botocore.session.Session().create_client(
        "s3", settings.get("region"), endpoint_url=settings.get("endpoint"), config=quick
    )


def _from_botocore() -> dict[str, Any]:
    """Profiles, single sign-on, web identity, and the roles of containers and instances."""
    import botocore.session

    session = botocore.session.Session()
    if (credentials := session.get_credentials()) is None:
        raise WarmstartError("no AWS credentials were found")

    def provide() -> dict[str, Any]:
        current = credentials.get_frozen_credentials()
        return {
            "access_key_id": current.access_key,
            "secret_access_key": current.secret_key,
            "token": current.token,
            "expires_at": datetime.now(timezone.utc) + _ASK_AGAIN,
        }

    provide()  # here, a failure keeps its message
    profile = session.get_scoped_config()
    services = session.full_config.get("services", {}).get(profile.get("services"), {})
    endpoint = services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url")
    return {"credential_provider": provide, "region": profile.get("region"), "endpoint": endpoint}
