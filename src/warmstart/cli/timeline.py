import json as json_module
import shutil
from pathlib import Path

import click
import msgspec

from warmstart.cli import options
from warmstart.cli.tables import print_json
from warmstart.console import printable
from warmstart.errors import WarmstartError, cause
from warmstart.report.phases import Timeline, bar, by_name

_LARGEST = 50_000_000  # far more than a report; a wrong file is not read to its end
_WIDEST = 100


@click.command()
@click.argument("report", type=Path)
@click.option("--trace", type=Path, metavar="FILE", help="Also write a trace for Perfetto.")
@options.of("timeline")
def timeline(report: Path, trace: Path | None, json: bool) -> None:
    """Draw where a start's time went, from the file that --report wrote.

    \b
    Example:
      warmstart run --report start.json -- vllm serve Qwen/Qwen3-0.6B
      warmstart timeline start.json
    """
    found = _read(report)
    if trace:
        try:
            trace.write_bytes(msgspec.json.encode(found.trace()))
        except OSError as error:
            raise WarmstartError(f"cannot write {trace} ({cause(error)})") from error
    if json:
        print_json({"phases": found.phases, "spans": found.spans})
    else:
        _draw(found)


def _read(report: Path) -> Timeline:
    try:
        with report.open("rb") as file:
            return msgspec.convert(json_module.loads(file.read(_LARGEST)), Timeline)
    except OSError as error:
        raise WarmstartError(f"cannot read {report} ({cause(error)})") from error
    except (ValueError, RecursionError) as error:
        raise WarmstartError(f"{report} is not a file that --report wrote ({error})") from error


def _draw(found: Timeline) -> None:
    total = found.phases[-1].end
    groups = by_name(found.phases), by_name(found.tasks)
    indent = max(len(printable(name)) for group in groups for name in group)
    width = max(10, min(shutil.get_terminal_size().columns, _WIDEST) - indent - 12)
    click.echo(f"{'':{indent + 12}}0{f'{total:.1f} s':>{width - 1}}")
    for group in filter(None, groups):
        click.echo("\n" * (group is groups[1]), nl=False)
        for name, spans in group.items():
            seconds = sum(each.end - each.start for each in spans)
            click.echo(f"{printable(name):{indent}}  {seconds:6.1f} s  {bar(spans, total, width)}")
