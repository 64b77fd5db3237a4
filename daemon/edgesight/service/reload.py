"""`python -m edgesight.service.reload PID`, the unit's ExecReload: signals the daemon and awaits the outcome.

The daemon checks the config, since some systemd releases give a sandboxed ExecReload no credentials.
"""

import os
import signal
import sys
import time
from pathlib import Path

POLL_SECONDS = 0.1


def outcome_path() -> Path | None:
    """The file in which the daemon tells how a reload went."""
    folder = os.environ.get("RUNTIME_DIRECTORY")
    return Path(folder, "reload-verdict") if folder else None


def refusal_from(daemon: int) -> str:
    """Why the new config isn't running, or nothing if it is. systemd limits the wait."""
    if (outcome := outcome_path()) is None:
        return "this is for systemd to run; elsewhere, send SIGHUP"
    outcome.unlink(missing_ok=True)
    try:
        os.kill(daemon, signal.SIGHUP)
        while not outcome.exists():
            time.sleep(POLL_SECONDS)
            os.kill(daemon, 0)
    except ProcessLookupError:
        return "the daemon has stopped"
    return outcome.read_text()


if __name__ == "__main__" and (refusal := refusal_from(int(sys.argv[1]))):
    sys.exit(f"not reloaded: {refusal}")
