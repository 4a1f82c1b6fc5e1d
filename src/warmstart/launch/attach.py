"""Supervises a process that someone else has started. `activation.py` is the other end.

It runs beside that process, and not in it: there a fork would copy its locks, a compile would
starve its lease, and a kill would lose what is not yet published.
"""

import json
from typing import IO

from warmstart.errors import WarmstartError, cause
from warmstart.launch.plan import Plan
from warmstart.launch.run import open_session, reporting
from warmstart.store import open_store


def attach(plan: Plan, link: IO[str], process: int, *, is_worker: bool) -> None:
    """Send the variables that the process must set, and wait for word of its end.

    A worker is ended by a kill as a matter of course, so for it silence means success.
    """
    store = open_store(plan.settings.store, read_only=plan.settings.read_only)
    with reporting(plan, store) as report:
        session, succeeded = open_session(plan, store, report), False
        try:
            environ = session.start() if session else plan.bare_environment
            if session:
                session.guard.stop_command = lambda: report.warn(str(session.guard.failure))
                session.watch_processes(process, spare_present=True)
            changed = {name: v for name, v in environ.items() if plan.environ.get(name) != v}
            print(json.dumps({"set": changed}), file=link, flush=True)
            succeeded = json.loads(link.readline() or json.dumps(is_worker))
        except OSError as error:
            raise WarmstartError(cause(error)) from error
        finally:
            if session:
                session.finish(succeeded=succeeded)
        if session and session.guard.failure:
            raise session.guard.failure
