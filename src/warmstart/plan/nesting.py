"""A `warmstart` command within the command of another. The outer one's guarantees still hold."""

from collections.abc import Mapping

from msgspec.structs import replace

from warmstart.entries.policy import POLICY_VARIABLE, EntryPolicy
from warmstart.errors import WarmstartError
from warmstart.plan.settings import OnCompile, Settings
from warmstart.probe import variables
from warmstart.probe.children import boot_first


def is_within_guarantee(environ: Mapping[str, str]) -> bool:
    """Whether an outer run must see every compile. Then no inner one may take the probe over."""
    return variables.STRICT in environ


def inherit(settings: Settings, environ: Mapping[str, str]) -> Settings:
    """An inner run may add to the outer one's restrictions, but cannot lift them."""
    if POLICY_VARIABLE not in environ:
        return settings
    outer = EntryPolicy.from_environment(environ)
    if settings.proving and (outer.read_only or is_within_guarantee(environ)):
        raise WarmstartError(
            "`compile` cannot run within a read-only or strict run, or a `compile`"
        )
    if outer.trusted and not settings.trusted <= outer.trusted:
        raise WarmstartError("this run trusts a key that the warmstart around it does not")
    return replace(
        settings,
        read_only=settings.read_only or outer.read_only,
        trust=settings.trust if settings.trusted else outer.trusted,
    )


def join(environ: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """The environment in which the command is a part of the outer run, and uses its workspace."""
    outer, mode = EntryPolicy.from_environment(environ), OnCompile(environ[variables.STRICT])
    is_proof = mode is OnCompile.ALLOW  # which must compile and publish, whatever a reader may not
    lacking = {
        "--trust": settings.trusted != outer.trusted,
        "--read-only": settings.read_only and not (outer.read_only or is_proof),
        "--error-on-compile": settings.on_compile is OnCompile.ERROR
        and mode is OnCompile.ERROR_UNTIL_READY,
    }
    for option in filter(lacking.get, lacking):
        raise WarmstartError(f"this run is part of the warmstart around it; give that one {option}")
    return {**environ, "PYTHONPATH": boot_first(environ.get("PYTHONPATH", ""))}
