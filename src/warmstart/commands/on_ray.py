"""`compile --ray`: runs `compile` on one node of each kind in a Ray cluster."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from warmstart.console import plural, say
from warmstart.errors import WarmstartError, cause
from warmstart.identity.hardware import hardware_factors
from warmstart.identity.key import Factors


def compile_on_ray(address: str, words: Sequence[str], environ: Mapping[str, str]) -> None:
    """`words` and warmstart's own variables go to each node's `warmstart compile`."""
    try:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
    except ImportError:
        raise WarmstartError("--ray needs Ray; install warmstart with its extra `ray`") from None

    def start(function: Any, node: Mapping[str, Any], *args: object, **resources: float) -> Any:
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        task = ray.remote(function).options(scheduling_strategy=there, max_retries=0, **resources)
        return task.remote(*args)

    variables = {name: value for name, value in environ.items() if name.startswith("WARMSTART_")}
    try:
        with ray.init(address, logging_level="ERROR"):
            # A head that takes no work declares no CPU.
            nodes = [n for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
            found = ray.get([start(_hardware, node, num_cpus=0) for node in nodes])
            kinds = {_describe(factors): node for factors, node in zip(found, nodes, strict=True)}
            say(f"{plural(len(kinds), 'kind')} of hardware on {plural(len(nodes), 'node')}")
            orders = words, variables, os.getcwd()
            tasks = [
                start(_compile, node, *orders, num_cpus=1, num_gpus=node["Resources"].get("GPU", 0))
                for node in kinds.values()
            ]
            statuses = dict(zip(kinds, ray.get(tasks), strict=True))
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise WarmstartError(f"cannot compile on Ray at {address} ({cause(error)})") from error
    for kind, status in statuses.items():
        where = kinds[kind]["NodeManagerAddress"]
        say(f"{f'failed with status {status}' if status else 'proven'} on {where}: {kind}")
    if not statuses or any(statuses.values()):
        raise WarmstartError("not every kind is proven" if statuses else "no node has a CPU")


def _hardware() -> Factors:
    return hardware_factors({})


def _describe(factors: Factors) -> str:
    return ", ".join(f"{name} {value}" for name, value in factors.items())


def _compile(words: Sequence[str], variables: Mapping[str, str], folder: str) -> int:
    argv = [sys.executable, "-m", "warmstart", "compile", *words]
    here = folder if os.path.isdir(folder) else None
    return subprocess.run(argv, env={**os.environ, **variables}, cwd=here).returncode
