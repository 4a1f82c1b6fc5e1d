import click
from click.core import ParameterSource

from warmstart.cli import find_command, sources
from warmstart.cli.tables import print_json, print_table
from warmstart.config import SECTIONS
from warmstart.identity.secrets import unless_secret
from warmstart.store import default_store
from warmstart.store.urls import without_credentials


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--json", is_flag=True, help="Print the results as JSON.")
@click.argument("words", metavar="[run|compile|pull|gc] [ITS OPTIONS]", nargs=-1)
def config(json: bool, words: tuple[str, ...]) -> None:
    """Show each setting of a command, and where its value comes from.

    A flag outranks a variable, and that the config file: the one named with --config, or else the
    nearest warmstart.toml, or pyproject.toml with [tool.warmstart]. The default is `run`.

    \b
    Example:
      warmstart config compile --config deploy/warmstart.toml
    """
    is_named = bool(words) and not words[0].startswith("-")
    if (name := words[0] if is_named else "run") not in SECTIONS:
        raise click.UsageError(f"name one of {', '.join(SECTIONS)}, and not {name}")
    command = find_command(name)
    takes_command = any(isinstance(each, click.Argument) for each in command.params)
    context = command.make_context(name, [*words[is_named:], *["--", "-"] * takes_command])
    path, settings = sources.loaded(context).path, {}
    for option in command.params:
        if isinstance(option, sources.Setting):
            value, source = context.meta[flag := option.opts[0]]
            origins = {
                ParameterSource.COMMANDLINE: flag,
                ParameterSource.ENVIRONMENT: option.envvar,
                ParameterSource.DEFAULT_MAP: str(path),
            }
            value = _shown(option, value, context)
            settings[flag[2:]] = {"value": value, "source": origins.get(source, "default")}
    if json:
        print_json({"file": path and str(path), "settings": settings})
        return
    rows = [(key, _cell(each["value"]), each["source"]) for key, each in settings.items()]
    print_table(("KEY", "VALUE", "FROM"), rows)


def _shown(option: click.Option, value: object, context: click.Context) -> object:
    """As it was given, but for secrets."""
    if option.is_flag:
        return context.params[str(option.name)]
    if option.name == "key":
        return [f"{n}={unless_secret(v, n)}" for n, v in context.params["key"].items()]
    if option.multiple:
        return [*value] if isinstance(value, list | tuple) else []
    if option.name == "store" and not (isinstance(value, str) and value):
        return default_store()
    if not isinstance(value, str):
        return None
    return without_credentials(value) if "://" in value else value


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return " ".join(value) if isinstance(value, list) else str(value or "")
