"""Tells from its name what a variable or an option is. The key and the probe must agree on it."""

import re

# By the last word, so that `--max-num-batched-tokens` and `TOKEN_FILE` are not secrets.
SECRET_WORD = r"(?:token|secret|password|passwd|credentials?|(?:api)?key|auth|authorization)"

_secret = re.compile(rf"(?:^|[-_.]){SECRET_WORD}$", re.IGNORECASE).search
# The second half is what Kubernetes sets in every pod for each service, such as one named vllm.
_address = re.compile(r"_(?:HOST|IP|ADDR|PORT)$|_PORT_\d+_(?:TCP|UDP|SCTP)|_SERVICE_PORT_").search

# vLLM has these in its own key, though they reach no generated code.
_VLLM_RUNTIME = {"VLLM_ENGINE_READY_TIMEOUT_S", "VLLM_V1_USE_OUTLINES_CACHE"}


def is_secret(name: str) -> bool:
    return bool(_secret(name))


def is_per_replica(variable: str) -> bool:
    return bool(_address(variable)) or variable in _VLLM_RUNTIME
