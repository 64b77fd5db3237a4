"""Where every child process starts: `python child.py SOCKET MODULE:FUNCTION`.

It is run by path, as the Python may be another environment's, which must see this package but none of
its neighbours. The function gets a `Channel` to the daemon.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
import resource
import sys
from pathlib import Path

PR_SET_PDEATHSIG = 1
SIGKILL = 9


def import_own_package() -> None:
    here = Path(__file__).resolve().parent
    spec = importlib.util.spec_from_file_location("edgesight", here.parent / "__init__.py")
    assert spec is not None and spec.loader is not None
    # Python put this folder on the path, where our `numpy` backend would hide numpy.
    sys.path[:] = [entry for entry in sys.path if entry != str(here)]
    sys.modules["edgesight"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def main(socket: int, entry: str) -> None:
    # The kernel's doing, so it works even while native code hangs with the GIL held.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(SIGKILL))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump for each crash would wear the SD card
    import_own_package()
    from edgesight.backends.channel import Channel

    channel = Channel(socket)
    channel.send(None)  # fails if the daemon died before the kernel was asked to watch it
    try:
        module, _, function = entry.partition(":")
        getattr(importlib.import_module(module), function)(channel)
    except Exception as error:
        channel.send_error(error)
    sys.stderr.flush()
    os._exit(0)  # native destructors can hang, and have nothing to save


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
