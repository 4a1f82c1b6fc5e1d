"""Tells what a variable or an option is. The key and the probe must agree on it."""

import re

# By the last word, so that `--max-num-batched-tokens` and `TOKEN_FILE` are not secrets.
_SECRET_WORD = r"(?:token|secret|password|passwd|credentials?|(?:api)?key|auth|authorization)"

_secret = re.compile(rf"(?:^|[-_.]){_SECRET_WORD}$", re.IGNORECASE).search
_within = re.compile(
    rf"""(?<![a-z]){_SECRET_WORD}["']?\s*[:=]  # a setting in JSON, code or a query string
    | -{_SECRET_WORD}\s                        # an option in a shell command
    | ://[^/\s]*@ | ://\S*\?                  # a URL with a password, or a signed one
    | \bbearer\s | \b(?:hf_|sk-|ghp_)[a-z0-9-]{{16}}""",
    re.IGNORECASE | re.VERBOSE,
).search
# The second half is what Kubernetes sets in every pod for each service, such as one named vllm.
_address = re.compile(r"_(?:HOST|IP|ADDR|PORT)$|_PORT_\d+_(?:TCP|UDP|SCTP)|_SERVICE_PORT_").search

# vLLM has these in its own key, though they reach no generated code.
_VLLM_RUNTIME = {"VLLM_ENGINE_READY_TIMEOUT_S", "VLLM_V1_USE_OUTLINES_CACHE"}


def may_be_secret(name: str, value: str) -> bool:
    return bool(_secret(name.rpartition(":")[2]) or _within(value))


def is_per_replica(variable: str) -> bool:
    return bool(_address(variable)) or variable in _VLLM_RUNTIME
