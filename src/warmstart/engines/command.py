"""What an engine can tell about a command."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from warmstart.identity.key import Factors


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    socket: str | None = None  # a Unix socket to use in place of the URL's host and port


@dataclass(frozen=True, slots=True)
class Model:
    """A repository on the model hub."""

    name: str
    revision: str = "main"
    weights: bool = True  # False if only its configuration and tokenizer are needed
    folder: str = ""  # a cache other than the hub client's own


@dataclass(frozen=True, slots=True)
class Command:
    factors: Factors
    settings: list[tuple[str, str]]  # every option and value, among which to look for secrets
    health: Endpoint | None = None
    api_key: str | None = field(default=None, repr=False)
    models: Sequence[Model] = ()
