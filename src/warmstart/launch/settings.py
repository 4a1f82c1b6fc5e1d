"""What the user asked of a run."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_WORK_DIR = Path("/tmp")  # not TMPDIR, which differs between jobs
# Longer than the compile of a large model. A builder that dies is noticed long before.
DEFAULT_WAIT = 1800.0


class OnCompile(enum.Enum):
    ALLOW = "allow"
    WARN = "warn"
    ERROR = "error"
    ERROR_UNTIL_READY = "error-until-ready"


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    store: str | None = None
    work_dir: Path = DEFAULT_WORK_DIR
    wait: float = DEFAULT_WAIT
    ready: str | None = None
    key: Mapping[str, str] = field(default_factory=dict)
    ignore: Sequence[str] = ()
    report: Path | None = None
    read_only: bool = False
    offline: bool = False
    on_compile: OnCompile = OnCompile.ALLOW
    allow_compile: Sequence[str] = ()
    proving: bool = False  # this is a pass of `compile`
    force: bool = False  # and it builds from nothing

    @property
    def strict(self) -> bool:
        return self.on_compile in (OnCompile.ERROR, OnCompile.ERROR_UNTIL_READY)

    @property
    def must_see_all(self) -> bool:
        """A compile that went unseen would make a promise false."""
        return self.strict or self.proving
