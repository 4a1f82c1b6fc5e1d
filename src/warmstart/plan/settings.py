"""What the user asked of a run."""

import enum
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from warmstart import options
from warmstart.engines.command import Member
from warmstart.entries.policy import EntryPolicy
from warmstart.snapshot.signing import Signer
from warmstart.store import absolute, is_registry, open_store
from warmstart.store.bounded import Bounded

DEFAULT_WORK_DIR = Path(options.DEFAULT_WORK_DIR)


class OnCompile(enum.Enum):
    ALLOW = "allow"
    WARN = "warn"
    ERROR = "error"
    ERROR_UNTIL_READY = "error-until-ready"

    @property
    def is_strict(self) -> bool:
        return self in (OnCompile.ERROR, OnCompile.ERROR_UNTIL_READY)


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    store: str | None = None
    work_dir: Path = DEFAULT_WORK_DIR
    wait: float = options.DEFAULT_WAIT
    ready: str | None = None
    key: Mapping[str, str] = {}
    ignore: Sequence[str] = ()
    member: Member | None = None
    report: Path | None = None
    read_only: bool = False
    offline: bool = False
    on_compile: OnCompile = OnCompile.ALLOW
    allow_compile: Sequence[str] = ()
    not_secret: Sequence[str] = ()
    share_data: bool = False
    service: str | None = None
    sign: Signer | None = None
    trust: frozenset[str] = frozenset()
    local_entries: bool = False
    plain: bool = False
    no_borrow: bool = False
    no_bytecode: bool = False
    no_standby: bool = False
    no_prefetch: bool = False
    no_readahead: bool = False
    without: Sequence[str] = ()
    metrics: Path | None = None
    debug_log: Path | None = None
    pulling: bool = False
    proving: bool = False  # this is a pass of `compile`
    force: bool = False  # and it builds from nothing

    def open_store(self, *, read_only: bool) -> Bounded:
        return open_store(self.store, read_only=read_only, shows_strangers=bool(self.trusted))

    @property
    def trusted(self) -> frozenset[str]:
        """A signer trusts itself, and so builds only on what is signed. Empty: anything goes."""
        return self.trust | ({self.sign.public} if self.sign else set())

    @property
    def publishes(self) -> bool:
        """Not what runs with the same settings would refuse."""
        return not (self.read_only or self.plain) and (self.sign is not None or not self.trust)

    @property
    def borrows(self) -> bool:
        return not (self.no_borrow or self.force or self.plain)

    @property
    def for_entries(self) -> EntryPolicy:
        return EntryPolicy(
            store=self.store and absolute(self.store),  # the command may change its directory
            work_dir=str(self.work_dir),
            key=self.key,
            read_only=self.read_only,
            # In a registry each would be a tag, and slow every listing.
            local=self.local_entries or is_registry(self.store),
            sign=self.sign.path if self.sign else None,
            trusted=self.trusted,
        )

    @property
    def strict(self) -> bool:
        return self.on_compile.is_strict

    @property
    def needs_snapshot(self) -> bool:
        """It has no other way to go on, so it waits for a slow store."""
        return self.strict or self.pulling

    @property
    def must_see_all(self) -> bool:
        """A compile that went unseen would make a promise false."""
        return self.strict or self.proving
