"""Makes sure that the models of a command are on this host."""

from collections.abc import Iterable

from warmstart.console import say
from warmstart.engines import hub
from warmstart.engines.command import Model
from warmstart.errors import WarmstartError
from warmstart.plan.plan import Plan


def require_models(plan: Plan) -> None:
    for model in plan.command.models:
        if not hub.is_here(model, plan.environ):
            raise WarmstartError(plan.no_model(model))


def fetch_models(plan: Plan, models: Iterable[Model]) -> None:
    for model in models:
        if plan.interpreter is None:
            raise WarmstartError(
                f"cannot download {model.name}: the command's Python was not found"
            )
        say(f"fetching {model.name}")
        try:
            hub.download(model, plan.interpreter.executable, plan.environ)
        except WarmstartError as error:
            if not hub.is_here(model, plan.environ):
                raise
            say(f"{error}; using this host's copy")
