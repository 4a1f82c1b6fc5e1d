"""NVIDIA Dynamo's vLLM worker, `python -m dynamo.vllm`. Most of its options are vLLM's."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from warmstart.engines import vllm, vllm_options
from warmstart.engines.command import Command, Endpoint
from warmstart.engines.members import number
from warmstart.engines.options import Options, as_settings, names, positive, start_of
from warmstart.probe.replicas import is_per_replica

# vLLM's own default.
_DEFAULT_MODEL = "Qwen/Qwen3-0.6B"
# Of Dynamo 1.6.1: how a worker is found and reached, and what it tells the front end and router.
IRRELEVANT = names(
    "namespace endpoint kv-state-endpoint discovery-backend request-plane response-plane",
    "event-plane endpoint-types dyn-endpoint-types dump-config-to custom-jinja-template",
    "model-express-url media-output-fs-url media-output-http-url",
    "active-decode-blocks-threshold active-prefill-tokens-threshold",
    "active-prefill-tokens-threshold-frac",
)
_IRRELEVANT_GROUPS = "--tcp-tls-", "--nats-tls-", "--router-"
HARMLESS = names(
    "dyn-tool-call-parser dyn-reasoning-parser dyn-default-thinking-mode dyn-structural-tag",
    "use-vllm-tokenizer health-check-payload engine-request-limit",
)
# Each of Dynamo's options has a variable. These are of the options that set up the engine.
_steers = re.compile(
    "DYN_(?:VLLM_.*|BENCHMARK_.*|ENABLE_RL|CUSTOM_ENCODER_CLASS|MULTIMODAL_.*)"
).fullmatch


def describe(argv: Sequence[str], environ: Mapping[str, str]) -> Command | None:
    if (start := start_of(argv, [("-m", "dynamo.vllm")])) is None:
        return None
    known = vllm.KNOWN | IRRELEVANT | HARMLESS
    options = {"--model": [_DEFAULT_MODEL]} | vllm_options.parse(argv[start:], known)
    ignored = {name: values for name, values in options.items() if _is_irrelevant(positive(name))}
    rest = {name: values for name, values in options.items() if name not in ignored}
    command = vllm.of_options(argv[:start], rest, environ)
    variables = {n: v for n, v in environ.items() if _steers(n) and not is_per_replica(n)}
    return replace(
        command,
        # As options, since vLLM's graph must not be borrowed across them.
        factors=command.factors | {f"option:{name}": value for name, value in variables.items()},
        settings=command.settings + as_settings(ignored),
        health=_health(options, environ),
        api_key=None,
        name="dynamo.vllm",
        harmless=command.harmless | {f"option:{n}" for n in rest if positive(n) in HARMLESS},
    )


def _is_irrelevant(name: str) -> bool:
    return name in IRRELEVANT or name.startswith(_IRRELEVANT_GROUPS)


def _health(options: Options, environ: Mapping[str, str]) -> Endpoint | None:
    """Its status server is off unless it is given a port. With 0 it picks one at random."""
    port = number(environ.get("DYN_SYSTEM_PORT"), 0)
    by_variable = environ.get("DYN_VLLM_HEADLESS", "").lower() in ("true", "1", "yes", "on")
    is_headless = "--headless" in options or (by_variable and "--no-headless" not in options)
    # Then it says so before its engine has started.
    is_always_ready = environ.get("DYN_SYSTEM_STARTING_HEALTH_STATUS", "").lower() == "ready"
    if not port or is_headless or is_always_ready:
        return None
    host = environ.get("DYN_SYSTEM_HOST") or "0.0.0.0"
    status = Endpoint.of(
        host.strip("[]"), str(port), environ.get("DYN_SYSTEM_HEALTH_PATH") or "/health"
    )
    return status and replace(status, takes_requests=False)
