"""vLLM's server: `vllm serve`, and the older `python -m vllm.entrypoints.openai.api_server`."""

import itertools
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from warmstart.engines import generic, vllm_options
from warmstart.engines.command import ALONE, Command, Endpoint, Member, Model
from warmstart.engines.hub import is_on_hub
from warmstart.engines.members import meeting_at, number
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
# These are in the key, which format v1 has fixed, but a model's graph is borrowed across them. The
# tests hold the first group against the arguments of vLLM's front end.
_HARMLESS = {
    f"--{name}"
    for names in (
        "enable-auto-tool-choice exclude-tools-when-tool-choice-none tool-call-parser",
        "tool-parser-plugin tool-server tool-strict-level lora-modules middleware tokens-only",
        "trust-request-chat-template trust-request-mm-kwargs default-chat-template-kwargs",
        "return-tokens-as-token-ids enable-prompt-tokens-details enable-per-request-metrics",
        "enable-server-load-tracking enable-force-include-usage enable-tokenizer-info-endpoint",
        "sse-keep-alive-interval cohere-is-reasoning-model cohere-format enable-scale-out",
        "anthropic-disabled-thinking-effort fingerprint-mode fingerprint-value",
        "dp-supervisor-probe-interval-s dp-supervisor-probe-timeout-s",
        "dp-supervisor-probe-failure-threshold enable-flash-late-interaction",
        "h11-max-incomplete-event-size h11-max-header-count",
        # The engine's own: sampling, text, where files come from, and what is measured.
        "seed reasoning-parser reasoning-parser-plugin structured-outputs-config",
        "tokenizer tokenizer-mode tokenizer-revision allowed-local-media-path",
        "allowed-media-domains kv-events-config prefix-caching-hash-algo kv-cache-memory-bytes",
        "scheduling-policy collect-detailed-traces show-hidden-metrics-for-version",
    )
    for name in names.split()
}
# In a model's folder, these decide the graph. Weights do not.
_MODEL_FILES = ("config.json", "params.json", "*quant*.json", "*.py")
# Given in place of a draft model's name.
_DRAFT_METHODS = ("ngram", "ngram_gpu", "suffix")


def describe(argv: Sequence[str], environ: Mapping[str, str]) -> Command | None:
    if (start := _options_start(argv)) is None:
        return None
    options = vllm_options.parse(argv[start:])
    launcher = generic.describe(argv[:start], environ)
    factors = launcher.factors | _model_factors(options)
    for name, values in options.items():
        if _long(name) not in _IRRELEVANT and (text := _canonical(name, values)):
            factors[f"option:{name}"] = text
    settings = [(name, value) for name, values in options.items() for value in values]
    api_key = _first(options, "--api-key") or environ.get("VLLM_API_KEY")
    on_modelscope = environ.get("VLLM_USE_MODELSCOPE", "").lower() in ("1", "true")
    models = [] if on_modelscope else _models(options)
    is_launched = _first(options, "--distributed-executor-backend") == "external_launcher"
    member = launcher.member if is_launched else _member(options)
    harmless = {f"option:{name}" for name in options if _long(name.partition(".")[0]) in _HARMLESS}
    return Command(
        factors,
        launcher.settings + settings,
        _health(options),
        api_key,
        models,
        member,
        name="vllm serve",
        harmless=frozenset(harmless | launcher.factors.keys()),
        model_cache="vllm",
    )


def _long(name: str) -> str:
    return name.replace("--no-", "--", 1)


def _first(options: Options, name: str) -> str | None:
    return next(iter(options.get(name, [])), None)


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


def _models(options: Options) -> list[Model]:
    """What the server loads from the hub: the model, its tokenizer, a draft model and adapters."""
    model, revision = _first(options, "--model"), _first(options, "--revision")
    tokenizer = _first(options, "--tokenizer") or model
    tokenizer_revision = _first(options, "--tokenizer-revision") or (
        tokenizer == model and revision
    )
    draft = vllm_options.as_object(options.get("--speculative-config", [])) or {}
    draft_name = _first(options, "--speculative-config.model") or draft.get("model")
    draft_revision = _first(options, "--speculative-config.revision") or draft.get("revision")
    adapters = [
        (vllm_options.as_object([value]) or {}).get("path") or value.partition("=")[2]
        for value in options.get("--lora-modules", [])
    ]
    has_weights = _first(options, "--load-format") != "dummy"
    folder = _first(options, "--download-dir") or ""  # for the weights of models, and nothing else
    wanted = [
        (model, revision, has_weights, folder),
        (model, revision, False, ""),
        (tokenizer, tokenizer_revision, False, ""),
        (_first(options, "--hf-config-path"), revision, False, ""),
        (draft_name, draft_revision, has_weights, folder),
        (draft_name, draft_revision, False, ""),
        *((adapter, None, True, "") for adapter in adapters),
    ]
    found: dict[tuple[str, str, str], Model] = {}
    for name, version, weights, cache in wanted:
        if is_on_hub(name := str(name or "")) and name not in _DRAFT_METHODS:
            each = Model(name, str(version or "main"), weights, cache)
            found.setdefault((each.name, each.revision, cache), each)
    return list(found.values())


def _member(options: Options) -> Member:
    """Servers that srun starts side by side are replicas, unless their own options join them."""

    def count(name: str, default: int) -> int:
        return number(_first(options, name), default)

    def job(address: str, port: str) -> str:
        return meeting_at(_first(options, address) or "127.0.0.1", _first(options, port) or "")

    if (nodes := count("--nnodes", 1)) > 1:
        return Member(job("--master-addr", "--master-port"), count("--node-rank", 0), nodes)
    size, is_one = count("--data-parallel-size", 1), "--data-parallel-rank" in options
    span = 1 if is_one else count("--data-parallel-size-local", size)
    if not span or _first(options, "--data-parallel-backend") == "ray":  # no rank runs in it
        return ALONE
    rank = count("--data-parallel-rank" if is_one else "--data-parallel-start-rank", 0)
    return Member(job("--data-parallel-address", "--data-parallel-rpc-port"), rank, size, span)


def _health(options: Options) -> Endpoint | None:
    port = _first(options, "--port") or "8000"
    if "--headless" in options or not (port.isdecimal() and int(port) < 1 << 16):
        return None
    host = _first(options, "--host") or "0.0.0.0"
    host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    scheme = "https" if _first(options, "--ssl-certfile") else "http"
    return Endpoint(f"{scheme}://{host}:{port}/health", _first(options, "--uds"))
