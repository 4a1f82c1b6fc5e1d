"""What one check has found."""

import msgspec


class Diagnosis(msgspec.Struct):
    """Its fields are public, as the output of `--json`."""

    status: str  # "ok", "warning" or "problem"
    check: str
    detail: str
    advice: str = ""
