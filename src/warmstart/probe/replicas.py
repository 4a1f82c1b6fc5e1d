"""Tells which variables differ between replicas. The key and the probe must agree on it."""

import re

# The second half is what Kubernetes sets in every pod for each service, such as one named vllm.
_address = re.compile(r"_(?:HOST|IP|ADDR|PORT)$|_PORT_\d+_(?:TCP|UDP|SCTP)|_SERVICE_PORT_").search

# vLLM has these in its own key, though they reach no generated code.
_VLLM_RUNTIME = {"VLLM_ENGINE_READY_TIMEOUT_S", "VLLM_V1_USE_OUTLINES_CACHE"}


def is_per_replica(variable: str) -> bool:
    return bool(_address(variable)) or variable in _VLLM_RUNTIME
