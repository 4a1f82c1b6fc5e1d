"""Where the members of one job agree on a build, without waiting for each other.

`v1/jobs/<job>/<n>/` is the job's nth start. Whoever comes first creates its `choice`, and each
member adds its seat. A member that finds its own rank seated has come to the next start.
"""

import contextlib
import os

import msgspec

from warmstart.store.interface import Missing, NotExclusive, Shared, Store, StoreError

JOBS = "v1/jobs"
# Names that any member may leave: it cannot use the chosen build; it has compiled something.
VETO, COMPILED = "veto", "compiled"
_CHOICE = "choice"
_LONGEST_CHOICE = 4096


class Choice(msgspec.Struct, frozen=True):
    warm: str | None  # the build to restore
    fresh: str  # what this start calls its own build, if it makes one

    @classmethod
    def make(cls, warm: str | None, generation: int) -> "Choice":
        return cls(warm, f"{generation:010}-{os.urandom(8).hex()}")


class Rendezvous:
    def __init__(self, store: Store, job: str, rank: int, span: int, key: str) -> None:
        self._store = store
        self._folder = f"{JOBS}/{job}"
        self._rank = f"{rank}."
        self._seat = f"{rank}.{span}.{key}"
        self._start = 0
        self.names: set[str] = set()  # of that start, as far as they have been seen

    def look(self) -> None:
        """Go to the latest start."""
        listed = [item.name.partition("/") for item in self._store.list(self._folder)]
        found = [(int(start), name) for start, _, name in listed if start.isdecimal()]
        latest = max((start for start, name in found if name == _CHOICE), default=0)
        if latest > self._start:
            self._start, self.names = latest, set()
        self.names |= {name for start, name in found if start == self._start}

    def read(self) -> None:
        self.names |= {item.name for item in self._store.list(f"{self._folder}/{self._start}")}

    @property
    def has_room(self) -> bool:
        """Whether the start that it has looked at still lacks this member."""
        return bool(self._start) and not any(name.startswith(self._rank) for name in self.names)

    def open_next(self, choice: Choice) -> None:
        """If another member is quicker, its choice stands."""
        self._start, self.names = self._start + 1, set()
        name, content = f"{self._folder}/{self._start}/{_CHOICE}", msgspec.json.encode(choice)
        try:
            is_first = self._store.create(name, content)
        except NotExclusive:
            self._store.put(name, Shared([content]))  # all read it again at the gate
            is_first = True
        with contextlib.suppress(StoreError):
            for item in self._store.list(self._folder) if is_first else ():
                start = item.name.partition("/")[0]
                if start.isdecimal() and int(start) < self._start - 1:
                    self._store.delete(f"{self._folder}/{item.name}")

    def choice(self) -> Choice | None:
        with contextlib.suppress(Missing, ValueError):
            name = f"{self._folder}/{self._start}/{_CHOICE}"
            content = b"".join(self._store.get(name, 0, _LONGEST_CHOICE))
            return msgspec.json.decode(content, type=Choice)
        return None

    def sit(self) -> None:
        self.add(self._seat)

    def add(self, name: str) -> None:
        if name not in self.names:
            self._store.put(f"{self._folder}/{self._start}/{name}", Shared())
            self.names.add(name)

    def seated(self) -> tuple[int, list[str]]:
        """How many ranks the seats cover, and their members' keys."""
        seats = [seat for name in self.names if len(seat := name.split(".")) == 3]
        covered = sum(int(span) for _, span, _ in seats if span.isdecimal())
        return covered, sorted(key for _, _, key in seats)
