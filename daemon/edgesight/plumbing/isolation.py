"""Child processes for whatever may crash or hang. They die with the daemon, and their end is explained."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from edgesight.errors import InputError, Unavailable

log = logging.getLogger(__name__)


ENTRY_SCRIPT = Path(__file__).parents[1] / "worker" / "main.py"
IMPORT_TIMEOUT = 120.0  # for Python and its imports, on the slowest board under load
# ONNX Runtime sends telemetry unless this is set before it is imported, and only children import it.
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
EXIT_SECONDS = 0.5
OUTPUT_BYTES = 4096  # the most that is kept of what a child prints; older output is dropped
MAX_TAIL_LENGTH = 240
SIGNAL_MEANINGS: dict[int, str] = {
    signal.SIGILL: "illegal instruction: it was built for a newer CPU",
    signal.SIGKILL: "killed, perhaps for lack of memory",
}


class WorkerFailed(Unavailable):
    """A child reported an error, crashed or timed out. It is gone now."""

    def __init__(
        self, cause: str, *, bad_input: bool = False, timed_out: bool = False, killed_by: int | None = None
    ) -> None:
        super().__init__(cause)
        self.bad_input = bad_input
        self.timed_out = timed_out
        self.killed_by = killed_by
        self.output = ""  # the end of what it printed, where that is known


class Cancelled(Exception):
    """The work that a child was started for is no longer wanted."""


class ChildProcess:
    """A process that answers JSON requests. One thread talks to it at a time, and any may kill it."""

    def __init__(
        self,
        mode: Literal["serve", "call"],
        python: Path | None = None,
        descriptors: Sequence[int] = (),
        capture_output: bool = True,
    ) -> None:
        self._stderr = subprocess.STDOUT if capture_output else None
        self.on_exit: Callable[[], None] = lambda: None
        self.output = b""
        self._killed = False
        self._ended = threading.Event()
        self._socket, theirs = socket.socketpair()
        self._replies = self._socket.makefile("rb")
        command = [str(python or sys.executable), str(ENTRY_SCRIPT), str(theirs.fileno()), mode]
        spawned: Future[subprocess.Popen[bytes]] = Future()
        arguments = command, (theirs.fileno(), *descriptors), spawned
        threading.Thread(target=self._run_process, args=arguments, name="child", daemon=True).start()
        try:
            self._process = spawned.result()
        except OSError as error:
            self._close_socket()
            raise WorkerFailed(f"can't start {command[0]}: {error.strerror}") from None
        finally:
            theirs.close()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return not self._ended.is_set()

    def ask(self, request: Any, timeout: float) -> Any:
        """Send a request, and `receive` its reply."""
        self._set_timeout(timeout)
        with suppress(OSError):  # if it is dead, `receive` says why
            self._socket.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
        return self.receive(timeout)

    def receive(self, timeout: float) -> Any:
        """The next reply. Raises WorkerFailed, or Cancelled if it was killed on purpose."""
        self._set_timeout(timeout)
        try:
            line = self._replies.readline()
        except TimeoutError:
            self.kill()
            raise WorkerFailed(f"it hung: no answer within {timeout:g} s", timed_out=True) from None
        except OSError:
            line = b""
        if not line.endswith(b"\n"):
            raise Cancelled if self._killed else self.explain_exit()
        reply = json.loads(line)
        if "error" in reply:
            raise WorkerFailed(reply["error"], bad_input=reply["bad_input"])
        return reply["value"]

    def explain_exit(self) -> WorkerFailed:
        """Its exit code or signal in words, with the last line that it printed."""
        if self._killed:
            return WorkerFailed("its caller was interrupted")
        self._ended.wait(EXIT_SECONDS)
        code = self._process.poll() or 0
        if code >= 0:
            return WorkerFailed(f"it exited with code {code}{self._stderr_tail()}")
        name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        meaning = SIGNAL_MEANINGS.get(-code) or str(signal.strsignal(-code)).lower()
        return WorkerFailed(f"it died of {name} ({meaning}){self._stderr_tail()}", killed_by=-code)

    def kill(self) -> None:
        """Kill the process and all that it started, without waiting."""
        self._killed = True
        if self.alive:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        with suppress(OSError):  # wakes the thread that waits for it, even if the kernel holds it in a driver
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Give it a moment to let go of its device, then kill it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        if not self._ended.wait(EXIT_SECONDS):
            self.kill()
            self._ended.wait(EXIT_SECONDS)
        self._close_socket()

    def _set_timeout(self, seconds: float) -> None:
        if seconds != self._socket.gettimeout():  # setting it is a system call
            self._socket.settimeout(seconds)

    def _close_socket(self) -> None:
        self._replies.close()
        self._socket.close()

    def _stderr_tail(self) -> str:
        lines = self.output.decode(errors="replace").splitlines()
        said = [line.strip() for line in lines if line.strip() and not line.startswith("INFO:")]
        return f" after saying: {said[-1][:MAX_TAIL_LENGTH]}" if said else ""

    def _run_process(
        self, command: list[str], descriptors: Sequence[int], spawned: Future[subprocess.Popen[bytes]]
    ) -> None:
        """The kernel kills a child when the thread that started it ends, so this one stays with it."""
        try:
            process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                pass_fds=descriptors,
                env=os.environ | ENVIRONMENT,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        except OSError as error:
            spawned.set_exception(error)
            return
        spawned.set_result(process)
        with process:
            assert process.stdout is not None
            while chunk := process.stdout.read(OUTPUT_BYTES):
                self.output = (self.output + chunk)[-OUTPUT_BYTES:]
                log.debug("process %d: %s", process.pid, chunk.decode(errors="replace").rstrip())
        self._ended.set()
        self.on_exit()


class CancelScope:
    """The children of one piece of work, so that another thread can cancel it."""

    def __init__(self) -> None:
        self._children: set[ChildProcess] = set()
        self._cancelled = False
        self._lock = threading.Lock()

    def adopt(self, child: ChildProcess) -> None:
        """Add a child to this work. If the work is cancelled already, the child is killed at once."""
        with self._lock:
            self._children.add(child)
            if self._cancelled:
                child.kill()

    def release(self, child: ChildProcess) -> None:
        """The child is to outlive this work."""
        with self._lock:
            self._children.discard(child)

    def cancel(self) -> None:
        """Kill its children, and any that it adopts later."""
        with self._lock:
            self._cancelled = True
            for child in self._children:
                child.kill()


def call_isolated(
    target: str,
    *arguments: Any,
    timeout: float,
    python: Path | None = None,
    scope: CancelScope | None = None,
    descriptors: Sequence[int] = (),
    capture_output: bool = True,
) -> Any:
    """Call "module:function" in a temporary process. Arguments and result travel as JSON."""
    child = ChildProcess("call", python, descriptors, capture_output)
    try:
        if scope:
            scope.adopt(child)
        child.receive(IMPORT_TIMEOUT)
        return child.ask([target, arguments], timeout)
    except WorkerFailed as failure:
        if failure.bad_input:
            raise InputError(str(failure)) from None
        raise
    finally:
        child.close()
