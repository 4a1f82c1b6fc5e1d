"""What obstore leaves undone for S3: settings from all of AWS's usual places, and tidying up."""

import contextlib
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from typing import Any

from warmstart.errors import WarmstartError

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
    import botocore.config
    import botocore.session

    bucket, _, key = url.removeprefix("s3://").partition("/")
    quick = botocore.config.Config(connect_timeout=3, read_timeout=5, retries={"max_attempts": 0})
    with contextlib.suppress(Exception):  # the upload's own failure is the one to tell
        settings = s3_settings(environ)
        client = botocore.session.Session().create_client(
            "s3", settings.get("region"), endpoint_url=settings.get("endpoint"), config=quick
        )
        for upload in client.list_multipart_uploads(Bucket=bucket, Prefix=key).get("Uploads", []):
            if upload["Key"] == key:
                client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=upload["UploadId"])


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
