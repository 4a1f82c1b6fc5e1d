"""Azure's connection strings, which obstore does not read."""

import os
from typing import Any

from warmstart.errors import WarmstartError

_VARIABLE = "AZURE_STORAGE_CONNECTION_STRING"


def options() -> dict[str, Any]:
    """For obstore. An account that its own variable names comes first."""
    if not (text := os.environ.get(_VARIABLE)) or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME"):
        return {}
    pairs = (each.partition("=") for each in text.split(";"))
    field = {name.strip().lower(): value.strip() for name, _, value in pairs}.get
    if field("usedevelopmentstorage", "").lower() == "true":
        return {"use_emulator": True}
    account, endpoint = field("accountname"), field("blobendpoint", "").rstrip("/")
    key, signature = field("accountkey"), field("sharedaccesssignature")
    if not ((account and key) or ((account or endpoint) and signature)):
        raise WarmstartError(
            f"{_VARIABLE} needs AccountName and AccountKey, or BlobEndpoint and a signature"
        )
    host = f"{account}.blob.{field('endpointsuffix') or 'core.windows.net'}"
    return {
        "account_name": account or "unnamed",  # obstore wants one; a signature does not use it
        "endpoint": endpoint or f"{field('defaultendpointsprotocol') or 'https'}://{host}",
        **({"account_key": key} if account and key else {"sas_key": signature}),
    }
