"""What the other runs in a workspace are doing, as far as that bears on changing its files."""

from warmstart.workspace.directory import BUILDING, SOCKET, UNSEALED, Neighbour, Workspace


def is_idle(workspace: Workspace, neighbours: list[Neighbour] | None = None) -> bool:
    """Whether no command is using it. A cleaner may just have taken a socket."""
    others = workspace.neighbours() if neighbours is None else neighbours
    has_user = any(each.is_alive and {SOCKET, UNSEALED} & {*each.flags} for each in others)
    return not (has_user or workspace.disk.has_daemon())


def has_builder(workspace: Workspace) -> bool:
    """Among the neighbours. One that is serving shows its compile only by its writes."""
    flags = flags_of(workspace.neighbours())
    with workspace.without_writers(0) as is_quiet:
        return BUILDING in flags or (UNSEALED in flags and not is_quiet)


def flags_of(neighbours: list[Neighbour]) -> set[str]:
    """Of those that are running."""
    return {f for each in neighbours if each.is_alive and not each.is_stopped for f in each.flags}
