"""A host's disk in memory, with `flock`, a cleaner and power cuts."""

import contextlib
import errno
import posixpath
from pathlib import Path

import msgspec

from warmstart.snapshot.contents import digest_of
from warmstart.snapshot.pack import Body
from warmstart.workspace.files import File

# Data that is younger than this may be only in the page cache.
WRITE_BACK = 30.0
_ROOT = Path("/work")


class Node(msgspec.Struct, eq=False):
    content: bytes | str = b""
    changed: float = 0.0
    holders: dict = {}  # the locks on it, and whether each is shared
    was_read: bool = False


class Lock:
    def __init__(self, disk, name):
        self._disk, self._name, self._node = disk, name, None

    @property
    def is_held(self):
        return self._node is not None and self._node is self._disk.node(self._name)

    def acquire(self, patience=0.0, *, shared=False):
        if self.is_held:
            return True
        self.release()
        disk, clock = self._disk, self._disk.clock
        if not (node := disk.node(self._name)):
            if not self._name.endswith(".lock"):
                raise FileNotFoundError(errno.ENOENT, "No such file")
            node = disk.put(self._name, b"")
        give_up = clock.now + patience
        while node.holders and not (shared and all(node.holders.values())):
            if clock.now >= give_up:
                return False
            clock.sleep(0.25)
        node.holders[self], self._node, self._owner = shared, node, clock.owner
        self._owner.locks.append(self)
        return True

    def release(self):
        if self._node:
            del self._node.holders[self]
            self._owner.locks.remove(self)
            self._node = None


class MemoryDisk:
    """One workspace. `cache` has the compilers' files, and `folders` all else."""

    root = _ROOT

    def __init__(self, clock):
        self.clock = clock
        self.folders, self.cache, self._root = {}, {}, None
        self._booted_at = -1.0

    def node(self, name):
        folder, _, last = name.rpartition("/")
        return self.folders.get(folder, {}).get(last) if name else self._root

    def put(self, name, content):
        folder, _, last = name.rpartition("/")
        if folder not in self.folders:
            raise FileNotFoundError(errno.ENOENT, "No such file")
        if not (node := self.folders[folder].get(last)):
            node = self.folders[folder][last] = Node()
        node.content, node.changed = content, self.clock.now
        return node

    write = put

    def now(self):
        return self.clock.now

    def booted_at(self):
        return self._booted_at

    def lock(self, name):
        return Lock(self, name)

    def read(self, name):
        return node.content if (node := self.node(name)) else b""

    def digest(self, name):
        return digest_of(self.read(name)) if self.node(name) else None

    def touch(self, name):
        self.put(name, self.read(name))

    def modified(self, name):
        return node.changed if (node := self.node(name)) else None

    def names(self, folder):
        return [*self.folders.get(folder, ())]

    def make(self, folder):
        if not self.node(folder):
            self.put(folder, b"")
            self.folders[folder] = {}

    def remove(self, name):
        folder, last = posixpath.split(name)
        self.folders.get(folder, {}).pop(last, None)
        if name in self.folders:
            for each in [f for f in self.folders if not name or f"{f}/".startswith(f"{name}/")]:
                del self.folders[each]
        if name in ("", "cache"):
            self.cache.clear()
        self._root = self._root if name else None

    def has_files(self, folder):
        return folder == "cache" and bool(self.cache)

    def make_root(self):
        if not self._root:
            self._root, self.folders[""] = Node(), {}
        return True

    def has_daemon(self):
        return False

    def cut_power(self, random):
        """Names are journalled, and young data is not."""
        self._booted_at = self.clock.now
        nodes = [*self.cache.values(), *self.folders.get("", {}).values()]
        for node in nodes:
            if self.clock.now - node.changed < WRITE_BACK and random.random() < 0.5:
                is_code = isinstance(node.content, str)
                node.content = random.choice(["", "\0" * len(node.content)]) if is_code else b""


class MemoryFiles:
    """A file's text is its own digest."""

    def __init__(self, disk, random):
        self._cache, self._clock, self._random = disk.cache, disk.clock, random
        self.usage = self

    def reset(self, paths):
        for path in self.present(paths):
            self._cache[path].was_read = False

    def unused(self, paths):
        return {path for path in self.present(paths) if not self._cache[path].was_read}

    def present(self, paths):
        return self._cache.keys() & paths

    def paths(self):
        return set(self._cache)

    def look(self, path):
        node = self._cache.get(path)
        return node and File((len(node.content), 0), node.changed, node.content)

    def forget(self):
        pass

    def being_written(self, paths):
        return set()  # every simulated writer has the probe

    def search(self, paths, values):
        return {}

    def remove(self, paths):
        for path in paths:
            self._cache.pop(path, None)

    @contextlib.contextmanager
    def packed(self, paths, values):
        self._clock.sleep(self._random.random())
        if not self._cache.keys() >= paths.keys():
            raise FileNotFoundError(errno.ENOENT, "No such file")
        files = {path: self._cache[path].content for path in paths}
        yield Body("", len(files), 0, files), files

    @contextlib.contextmanager
    def unpacked(self, download, slowest, patience, move):
        self._clock.sleep(self._random.random())
        texts = {
            f"{move.folders[folder] if move else folder}/{rest}": text
            for path, text in download.files.items()
            for folder, rest in [path.split("/", 1)]
            if not move or folder in move.folders
        }
        yield texts, {path: File((len(text), 0), 0, text) for path, text in texts.items()}

    def move_in(self, staging, leaving):
        for path in staging.keys() - leaving:
            self._cache[path] = Node(staging[path], self._clock.now)
