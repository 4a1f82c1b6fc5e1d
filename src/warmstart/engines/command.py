"""What an engine can tell about a command."""

from dataclasses import dataclass

from warmstart.identity.key import Factors


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    socket: str | None = None  # a Unix socket to use in place of the URL's host and port


@dataclass(frozen=True, slots=True)
class Command:
    factors: Factors
    settings: list[tuple[str, str]]  # every option and value, among which to look for secrets
    health: Endpoint | None = None
