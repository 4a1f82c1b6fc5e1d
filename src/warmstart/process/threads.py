"""For work that has to be done even when the host is out of threads."""

import threading
from collections.abc import Callable


def start_or_run(work: Callable[[], object], patience: float = 0.0) -> bool:
    """Do it in a thread, or else in this one. Returns whether it is done within `patience`."""
    thread = threading.Thread(target=work, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        work()
    else:
        thread.join(patience)
    return not thread.is_alive()
