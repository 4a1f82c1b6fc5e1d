"""What the user asked of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_WORK_DIR = Path("/tmp")  # not TMPDIR, which differs between jobs
# Longer than the compile of a large model. A builder that dies is noticed long before.
DEFAULT_WAIT = 1800.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    store: str | None = None
    work_dir: Path = DEFAULT_WORK_DIR
    wait: float = DEFAULT_WAIT
    ready: str | None = None
    key: Mapping[str, str] = field(default_factory=dict)
    ignore: Sequence[str] = ()
    report: Path | None = None
