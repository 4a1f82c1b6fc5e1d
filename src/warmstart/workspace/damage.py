"""Tells a sealed file that a compiler has rewritten from one that a crash or a cleaner has hurt."""

from collections.abc import Callable, Iterable

from warmstart.workspace.directory import ACTIVE, Workspace
from warmstart.workspace.files import File
from warmstart.workspace.record import Contents
from warmstart.workspace.usage import whole_artifacts

# A compiler saves what it has built soon after its hook has seen it end.
SAVING = 2.0

# Whether this run's compilers account for a change to that path, at that time of day.
Explains = Callable[[str, float], bool]


def changed(
    workspace: Workspace, contents: Contents, paths: Iterable[str]
) -> dict[str, File | None]:
    """Those that are not as they were sealed, with None for one that is gone."""
    found = {}
    for path in () if workspace.is_plain else paths:
        file, seal = workspace.files.look(path), contents.seals.get(path)
        if not file or (seal and file.digest != seal[0]):
            found[path] = file
    return found


def drop(
    workspace: Workspace,
    contents: Contents,
    explains: Explains | None,
    *,
    is_amid_write: bool = False,
    is_cut_short: Callable[[float], bool] = lambda _when: False,
) -> bool:
    """Remove what is damaged. Returns whether any of it is to be restored again.

    With None for `explains` nothing is using the cache, and so unshared files can be judged too.
    """
    paths = contents.guarded | (set() if explains else contents.unshared)
    if not (found := changed(workspace, contents, paths)):
        return False
    folders = [each.folder for each in workspace.neighbours() if each.is_alive]
    active = [at for folder in folders if (at := workspace.disk.modified(f"{folder}/{ACTIVE}"))]

    def is_rewritten(path: str, file: File | None) -> bool:
        """By a compiler, as Numba does its index. Any other change is damage."""
        sealed_at = contents.seals.get(path, ("", 0.0))[1]
        if not (explains and file and file.stamp[0]):
            return is_amid_write  # its time says nothing: truncation sets that after the size
        if file.changed <= sealed_at or is_cut_short(file.changed):
            return False
        return explains(path, file.changed) or any(file.changed <= at + SAVING for at in active)

    damaged = {path for path, file in found.items() if not is_rewritten(path, file)}
    if hurt := whole_artifacts(damaged & contents.borrowed, contents.borrowed):
        damaged |= hurt
        contents.borrowed, contents.lenders = contents.borrowed - damaged, {}
    workspace.files.remove(damaged)
    contents.lost |= (lost := damaged & contents.files.keys())
    contents.forget(damaged)
    return bool(lost or hurt)
