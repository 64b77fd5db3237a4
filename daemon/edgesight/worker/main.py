"""A child process from start to end: `python main.py SOCKET serve|call`.

The file is run by path, because the Python may be another environment's, which must see this package but
none of its neighbours. edgesight's modules can be imported only after `import_own_package`.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import json
import os
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PR_SET_PDEATHSIG = 1
SIGKILL = 9


class Channel:
    """The child's end of its socket to the daemon. Each message is a line of JSON."""

    def __init__(self, socket: int) -> None:
        os.set_inheritable(socket, False)
        self._reader = os.fdopen(socket, "rb")
        self._writer = os.fdopen(socket, "wb", closefd=False)

    def __iter__(self) -> Iterator[Any]:
        """The daemon's requests, until it closes the socket."""
        return map(json.loads, self._reader)

    def receive(self) -> Any:
        """The daemon's next request."""
        return next(iter(self))

    def send(self, value: Any) -> None:
        """Reply with a value."""
        self._write({"value": value})

    def send_error(self, error: Exception) -> None:
        """Reply with an error, and say whether the input is at fault."""
        from edgesight.errors import EdgesightError, InputError

        text = str(error) if isinstance(error, EdgesightError) else f"{type(error).__name__}: {error}"
        self._write({"error": text, "bad_input": isinstance(error, InputError)})

    def _write(self, reply: dict[str, Any]) -> None:
        self._writer.write(json.dumps(reply, default=os.fspath).encode() + b"\n")
        self._writer.flush()


def call(channel: Channel) -> None:
    """Run the one "module:function" that the daemon names, and send its result."""
    target, arguments = channel.receive()
    module, _, function = target.partition(":")
    channel.send(getattr(importlib.import_module(module), function)(*arguments))


def serve(channel: Channel) -> None:
    """Load one model in one runtime, then answer requests one at a time."""
    from edgesight.plumbing.memory import freezing_imports, release_free_memory

    with freezing_imports():
        from edgesight.values.tensors import SharedTensors
        from edgesight.worker.runtimes import WorkerSpec

    order = channel.receive()
    spec = WorkerSpec(**order["spec"])
    runtime = importlib.import_module(spec.module)
    if hasattr(runtime, "prepare"):
        runtime.prepare(spec)
    channel.send(None)  # so that the daemon can tell a broken runtime from a model that breaks it

    session = runtime.open_session(spec)
    release_free_memory()
    channel.send(vars(session.placement))

    inputs, outputs = SharedTensors(order["inputs"]), SharedTensors(order["outputs"])
    for layout in channel:
        tensors = inputs.read(layout)
        started, cpu_started = time.perf_counter(), time.process_time()
        made = session.invoke(tensors)
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
        channel.send([outputs.write(made), seconds, cpu_seconds])
        del made  # an interpreter refuses to run while a view of its memory lives
    if hasattr(session, "close"):
        session.close()


def import_own_package() -> None:
    """Make `edgesight` importable without putting its neighbours on the path."""
    here = Path(__file__).resolve().parent
    spec = importlib.util.spec_from_file_location("edgesight", here.parent / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.path[:] = [entry for entry in sys.path if entry != str(here)]
    sys.modules["edgesight"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def main(socket: int, mode: str) -> None:
    """Tie this process's life to the daemon's, do the work, and report any error to the daemon."""
    # The kernel sends the signal, so it works even while native code hangs with the GIL held.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(SIGKILL))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump for each crash would wear the SD card
    import_own_package()

    channel = Channel(socket)
    channel.send(None)  # fails if the daemon died before the kernel was asked to watch it
    try:
        (serve if mode == "serve" else call)(channel)
    except Exception as error:
        channel.send_error(error)
    sys.stderr.flush()
    os._exit(0)  # native destructors can hang, and have nothing to save


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
