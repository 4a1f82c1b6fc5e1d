from pathlib import Path

import click

from warmstart.cli import options
from warmstart.cli.tables import print_json, print_table
from warmstart.console import plural, say, size
from warmstart.store import open_store


@click.command()
@options.of("gc")
def gc(
    store: str | None,
    work_dir: Path,
    max_size: int | None,
    older_than: float | None,
    keep_last: int | None,
    dry_run: bool,
    json: bool,
) -> None:
    """Remove what is not needed from the store and from this host.

    Superseded generations, dead leases, abandoned uploads and idle workspaces always go. Other
    snapshots and entries go by the two limits. Pinned and tagged snapshots stay, and so do
    proven ones, unless --keep-last lets them go. It is safe beside runs.

    \b
    Example:
      warmstart gc --max-size 50GB --older-than 30d --keep-last 3 --dry-run
    """
    from warmstart.commands.gc import Collector, collect_copies, collect_workspaces

    collector = Collector(open_store(store, shows_strangers=True), dry_run=dry_run)
    removed = [
        *collector.collect(max_size, older_than, keep_last),
        *collect_workspaces(work_dir, older_than, dry_run=dry_run),
        *collect_copies(work_dir, older_than, dry_run=dry_run),
    ]
    if json:
        print_json({"removed": removed, "remaining_bytes": collector.remaining, "dry_run": dry_run})
        return
    print_table(("REASON", "SIZE", "NAME"), [(e.reason, size(e.bytes), e.name) for e in removed])
    freed = f"{plural(len(removed), 'item')} ({size(sum(each.bytes for each in removed))})"
    is_over = max_size is not None and collector.remaining > max_size
    pinned = ", all of it pinned or proven (see --keep-last)" * is_over
    left = f"leaving {size(collector.remaining)} in the store{pinned}"
    say(f"{'would remove' if dry_run else 'removed'} {freed}, {left}")
