"""The daemon's handle on one worker: tensors in, tensors out, within a deadline."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from edgesight.backends.session import Launch, Placement
from edgesight.backends.shared_tensors import SharedTensors
from edgesight.inference.isolation import START_SECONDS, Child, WorkerFailed
from edgesight.tensors import Array

__all__ = ["Answer", "WorkerFailed", "WorkerProcess"]

# How a runtime dies of a damaged model. SIGILL is the runtime's own fault, and SIGKILL someone else's.
MODEL_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE)


@dataclass(frozen=True)
class Answer:
    outputs: list[Array]  # the caller's own copies
    seconds: float
    cpu_seconds: float


class WorkerProcess:
    """For one thread at a time. A failure ends the process, so a late answer can reach nobody."""

    def __init__(self, launch: Launch, python: Path | None = None) -> None:
        self.launch = launch
        self._inputs, self._outputs = SharedTensors(), SharedTensors()
        descriptors = self._inputs.fileno(), self._outputs.fileno()
        self.child = Child("edgesight.backends.worker:serve", python, descriptors)

    def start(self, deadline: float, import_deadline: float = START_SECONDS) -> Placement:
        """Load the model. The deadline starts once Python and the runtime are up."""
        shared = {"inputs": self._inputs.fileno(), "outputs": self._outputs.fileno()}
        self.child.receive(import_deadline)
        self.child.ask({"launch": asdict(self.launch), **shared}, import_deadline)
        with self._running_model():
            return Placement(**self.child.receive(deadline))

    def invoke(self, inputs: Sequence[Array], deadline: float) -> Answer:
        with self._running_model():
            layout, seconds, cpu_seconds = self.child.ask(self._inputs.write(inputs), deadline)
        return Answer([view.copy() for view in self._outputs.read(layout)], seconds, cpu_seconds)

    def close(self) -> None:
        self.child.close()
        self._inputs.close()
        self._outputs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _running_model(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # Ctrl-C too: the answer that it left unread must not be read later
            self.child.kill()
            if isinstance(error, WorkerFailed) and error.killed_by in MODEL_SIGNALS:
                error.bad_input = True
            raise
