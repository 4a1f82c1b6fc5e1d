"""Google's workload identity federation, whose credential files obstore cannot read."""

import json
import os
from datetime import timezone
from pathlib import Path
from typing import Any

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
# obstore prefers these to the file of default credentials.
_PREFERRED = (
    *("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH", "GOOGLE_SERVICE_ACCOUNT_KEY"),
    "GOOGLE_BEARER_TOKEN",
)


def options() -> dict[str, Any]:
    """For obstore. There are none unless the default credentials are an `external_account`."""
    default = os.path.expanduser("~/.config/gcloud/application_default_credentials.json")
    try:
        info = json.loads(
            Path(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or default).read_bytes()
        )
    except (OSError, ValueError):
        return {}  # obstore says what is wrong with it
    is_external = isinstance(info, dict) and info.get("type") == "external_account"
    if not is_external or any(map(os.environ.get, _PREFERRED)):
        return {}
    from google.auth import aws, identity_pool, pluggable
    from google.auth.transport.requests import Request

    # Not `google.auth.default`, which also looks up the project: a request that may be denied.
    source = info.get("credential_source") or {}
    kind: Any = pluggable if "executable" in source else identity_pool
    kind = aws if "environment_id" in source else kind
    credentials = kind.Credentials.from_info(info, scopes=_SCOPES)

    def provide() -> dict[str, Any]:
        if not credentials.valid:
            credentials.refresh(Request())
        expiry = credentials.expiry.replace(tzinfo=timezone.utc)
        return {"token": credentials.token, "expires_at": expiry}

    provide()  # here, a failure keeps its message
    return {"credential_provider": provide}
