"""vLLM's server: `vllm serve`, and the older `python -m vllm.entrypoints.openai.api_server`."""

import itertools
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from warmstart.engines import generic, vllm_options
from warmstart.engines.command import Command, Endpoint
from warmstart.engines.vllm_options import Options
from warmstart.identity.key import Factors, file_fingerprint

# Checked against vLLM 0.32. An option that is not listed counts.
_IRRELEVANT = generic.IRRELEVANT | {
    f"--{name}"
    for names in (
        "uds grpc-port root-path served-model-name",
        "ssl-keyfile ssl-certfile ssl-ca-certs ssl-cert-reqs ssl-ciphers enable-ssl-refresh",
        "allow-credentials allowed-origins allowed-methods allowed-headers",
        "master-addr master-port data-parallel-address data-parallel-rpc-port",
        "data-parallel-supervisor-port otlp-traces-endpoint",
        "uvicorn-log-level disable-uvicorn-access-log disable-access-log-for-endpoints",
        "log-config-file max-log-len log-error-stack disable-log-stats disable-log-requests",
        "enable-log-requests enable-log-outputs enable-log-deltas use-tqdm-on-load",
        "enable-request-id-headers disable-fastapi-docs enable-offline-docs",
        "chat-template chat-template-content-format response-role",
        "download-dir gpu-memory-utilization",
    )
    for name in names.split()
}
# In a model's folder, these decide the graph. Weights do not.
_MODEL_FILES = ("config.json", "params.json", "*quant*.json", "*.py")


def describe(argv: Sequence[str], environ: Mapping[str, str]) -> Command | None:
    if (start := _options_start(argv)) is None:
        return None
    options = vllm_options.parse(argv[start:])
    launcher = generic.describe(argv[:start], environ)
    factors = launcher.factors | _model_factors(options)
    for name, values in options.items():
        if name.replace("--no-", "--", 1) not in _IRRELEVANT and (text := _canonical(name, values)):
            factors[f"option:{name}"] = text
    settings = [(name, value) for name, values in options.items() for value in values]
    return Command(factors, launcher.settings + settings, _health(options))


def _options_start(argv: Sequence[str]) -> int | None:
    for index, (first, second) in enumerate(itertools.pairwise(argv)):
        if (Path(first).name, second) in (
            ("vllm", "serve"),
            ("vllm.entrypoints.cli.main", "serve"),
            ("-m", "vllm.entrypoints.openai.api_server"),
        ):
            return index + 2
    return None


def _canonical(name: str, values: list[str]) -> str:
    """One spelling for equal JSON, without the cache directory that the probe overrides."""
    if name.replace("-dir", "_dir") == "--compilation-config.cache_dir":
        return ""
    if (config := vllm_options.as_object(values)) is None:
        return shlex.join(values) or "on"
    if name == "--compilation-config":
        config.pop("cache_dir", None)
    return json.dumps(config, sort_keys=True) if config else ""


def _model_factors(options: Options) -> Factors:
    """A model on the hub may not be here yet. There, vLLM's own key holds its configuration."""
    return {
        f"{option[2:]}:{file.name}": file_fingerprint(file)
        for option in ("--model", "--hf-config-path")
        for folder in options.get(option, [])
        if os.path.isdir(folder)
        for pattern in _MODEL_FILES
        for file in Path(folder).glob(pattern)
    }


def _health(options: Options) -> Endpoint | None:
    def value(name: str) -> str | None:
        return next(iter(options.get(name, [])), None)

    port = value("--port") or "8000"
    if "--headless" in options or not (port.isdecimal() and int(port) < 1 << 16):
        return None
    host = value("--host") or "0.0.0.0"
    host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    scheme = "https" if value("--ssl-certfile") else "http"
    return Endpoint(f"{scheme}://{host}:{port}/health", value("--uds"))
