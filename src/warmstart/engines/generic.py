"""Any command. Every word counts, but for a few options that mean the same everywhere."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from warmstart.engines import members
from warmstart.engines.command import Command
from warmstart.identity.key import Factors, file_fingerprint
from warmstart.identity.programs import is_python, scripts
from warmstart.probe.replicas import is_per_replica

IRRELEVANT = {"--host", "--port", "--log-level", "--api-key", "--hf-token"}
# Where a distributed job's processes meet.
_RENDEZVOUS = {"--master-addr", "--master-port", "--rdzv-endpoint", "--rdzv-id", "--local-addr"}


def describe(argv: Sequence[str], environ: Mapping[str, str]) -> Command:
    program = Path(argv[0]).name
    words = ["python" if is_python(program) else program]
    settings: list[tuple[str, str]] = []
    rest = list(argv[1:])
    while rest:
        word = rest.pop(0)
        name, equals, value = word.partition("=")
        if word.startswith("--") and word != "--":
            if not equals and rest and not is_option(rest[0]):
                value = rest.pop(0)
            settings.append((name, value))
        elif equals and name.isidentifier() and name.isupper():  # as `env` takes them
            settings.append((name, value))
        else:
            words.append(word)

    factors: Factors = {"command": shlex.join(words)}
    for name, value in settings:
        if _matters(name):
            factor = f"option:{name}"
            factors[factor] = f"{factors.get(factor, '')} {shlex.quote(value)}".strip()
    for script in (paths := scripts(argv, environ)):
        factor = f"script:{script.name}"
        factors[factor] = factors.get(factor, "") + file_fingerprint(script)
    member = members.of_torchrun(argv, settings, environ) or members.of_environment(environ)
    files = [factor.partition(":")[2] for factor in factors if factor.startswith("script:")]
    module = words[2:3] if words[:2] == ["python", "-m"] else []
    name = " ".join(dict.fromkeys([words[0], *module, *files]))
    api_key = dict(settings).get("--api-key")
    places = [*map(os.path.abspath, paths)]
    return Command(factors, settings, api_key=api_key, member=member, name=name, scripts=places)


def is_option(word: str) -> bool:
    """As opposed to a value, which may be a negative number."""
    return word.startswith("-") and word.lstrip("-")[:1].isalpha()


def _matters(name: str) -> bool:
    if name.startswith("--"):
        return name.replace("_", "-") not in IRRELEVANT | _RENDEZVOUS
    return not (is_per_replica(name) or name.endswith(("_VISIBLE_DEVICES", "_API_KEY")))
