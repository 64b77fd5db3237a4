"""The daemon's handle on a worker, and the pool that lends workers to callers in the order of asking."""

import signal
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

from edgesight.cameras.frame import Picture
from edgesight.errors import EdgesightError, Unavailable
from edgesight.inference.candidate import Candidate
from edgesight.models.file import ModelFile, inherited_path
from edgesight.plumbing.isolation import IMPORT_TIMEOUT, CancelScope, ChildProcess, WorkerFailed
from edgesight.values.tensors import Array, SharedTensors
from edgesight.worker.runtimes import Placement, WorkerSpec

if TYPE_CHECKING:
    from edgesight.inference.shadowing import ShadowChecker

# How a runtime dies of a damaged model. SIGILL is the runtime's own fault, and SIGKILL someone else's.
MODEL_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE)


@dataclass(frozen=True)
class Reply:
    """A worker's outputs, and the time that the inference took there."""

    outputs: list[Array]  # the caller's own copies
    seconds: float
    cpu_seconds: float


class WorkerProcess:
    """One worker, for one thread at a time. A failure ends it, so a late reply can reach nobody."""

    def __init__(self, spec: WorkerSpec, python: Path | None = None, file: ModelFile | None = None) -> None:
        """Start the process. With `file`, it loads that, and not what is now at the path in `spec`."""
        self.spec = spec
        self.placement: Placement  # once it has started
        with _opened(file) as model:
            self._model_path = inherited_path(model) if model else spec.model
            self._inputs, self._outputs = SharedTensors(), SharedTensors()
            descriptors = [each.fileno() for each in (self._inputs, self._outputs, model) if each]
            self.child = ChildProcess("serve", python, descriptors)

    def start(self, timeout: float, import_timeout: float = IMPORT_TIMEOUT) -> Placement:
        """Load the model. `timeout` starts once Python and the runtime are up."""
        shared = {"inputs": self._inputs.fileno(), "outputs": self._outputs.fileno()}
        self.child.receive(import_timeout)
        self.child.ask({"spec": asdict(self.spec) | {"model": self._model_path}, **shared}, import_timeout)
        with self._running_model():
            self.placement = Placement(**self.child.receive(timeout))
        return self.placement

    def invoke(self, inputs: Sequence[Array], timeout: float) -> Reply:
        """One inference. Raises WorkerFailed or Cancelled, and the worker is then gone."""
        with self._running_model():
            layout, seconds, cpu_seconds = self.child.ask(self._inputs.write(inputs), timeout)
        return Reply([view.copy() for view in self._outputs.read(layout)], seconds, cpu_seconds)

    def close(self) -> None:
        """End the process, and free the shared memory."""
        self.child.close()
        self._inputs.close()
        self._outputs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: object, _traceback: object) -> None:
        self.close()
        if isinstance(error, WorkerFailed):
            error.output = self.child.output.decode(errors="replace")

    @contextmanager
    def _running_model(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # Ctrl-C too: the reply that it left unread must not be read later
            self.child.kill()
            if isinstance(error, WorkerFailed) and error.killed_by in MODEL_SIGNALS:
                error.bad_input = True
            raise


def _opened(file: ModelFile | None) -> AbstractContextManager[BinaryIO | None]:
    try:
        return file.open() if file else nullcontext()
    except EdgesightError as error:
        raise WorkerFailed(str(error)) from None


def start_worker(
    spec: WorkerSpec,
    python: Path | None,
    timeout: float,
    scope: CancelScope | None = None,
    import_timeout: float = IMPORT_TIMEOUT,
    file: ModelFile | None = None,
) -> WorkerProcess:
    """A worker with its model loaded, for the caller to close. Raises WorkerFailed."""
    with ExitStack() as on_failure:
        worker = on_failure.enter_context(WorkerProcess(spec, python, file))
        if scope:
            scope.adopt(worker.child)
        worker.start(timeout, import_timeout)
        on_failure.pop_all()
    return worker


@dataclass(eq=False)
class Slot:
    """A worker in service. Only the caller that has borrowed it writes to it."""

    candidate: Candidate
    worker: WorkerProcess
    timeout: float | None  # for one inference; None until it has made one
    checker: "ShadowChecker | None"
    encoded: weakref.ref[Picture] | None = None  # the picture whose features a promptable model still holds
    started_at: float = field(default_factory=time.monotonic)
    answered: bool = False
    lent: bool = False
    failure: WorkerFailed | None = None

    @property
    def age(self) -> float:
        return time.monotonic() - self.started_at

    @property
    def is_healthy(self) -> bool:
        return self.failure is None and self.worker.child.alive


class WorkerPool:
    """Callers wait while a worker is being replaced, and are refused while there is a `problem`.

    The queue holds one place for each calling thread, so those bound it.
    """

    def __init__(self, on_failure: Callable[[], None]) -> None:
        self._on_failure = on_failure
        self._changed = threading.Condition()
        self._queue: deque[object] = deque()
        self._closed = False
        self.slots: tuple[Slot, ...] = ()
        self.problem: str | None = None

    @contextmanager
    def borrow(self) -> Iterator[Slot]:
        """Lend an idle worker, waiting in turn for one. Raises Unavailable while there is a `problem`."""
        slot = self._wait_for_turn()
        try:
            yield slot
        except WorkerFailed as failure:
            slot.failure = failure
            raise
        finally:
            with self._changed:
                slot.lent = False
                self._changed.notify_all()
            if not slot.is_healthy:
                self._on_failure()

    def add(self, slot: Slot) -> None:
        """Put a worker in service, and retire those of any other candidate at the same moment."""
        slot.worker.child.on_exit = lambda: self._on_failure() if slot in self.slots else None
        with self._changed:
            if self._closed:
                leaving = [slot]
            else:
                leaving = [other for other in self.slots if other.candidate != slot.candidate]
                self.slots = (*(other for other in self.slots if other not in leaving), slot)
                self.problem = None
                self._changed.notify_all()
        self._retire(leaving)

    def take_failed(self) -> list[Slot]:
        """Remove and return the workers that failed a caller, or died while idle."""
        failed = self._remove(lambda slot: not slot.lent and not slot.is_healthy)
        for slot in failed:
            slot.failure = slot.failure or slot.worker.child.explain_exit()
        self._retire(failed)
        return failed

    def clear(self) -> None:
        """End every worker, once its caller has returned it."""
        self._retire(self._remove(lambda slot: True))

    def refuse(self, problem: str) -> None:
        """Make callers raise Unavailable with this text, until a worker is added."""
        with self._changed:
            self.problem = problem
            self._changed.notify_all()

    def close(self, problem: str) -> None:
        """End every worker at once. Callers are refused with `problem` from now on."""
        with self._changed:
            self._closed = True
            slots = self._remove(lambda slot: True)
            self.refuse(problem)
            for slot in slots:
                if slot.lent:
                    slot.worker.child.kill()
        self._retire(slots)

    def _wait_for_turn(self) -> Slot:
        place = object()
        with self._changed:
            self._queue.append(place)
            try:
                while self.problem is None:
                    if self._queue[0] is place and (slot := self._next_idle()):
                        return slot
                    self._changed.wait()
                raise Unavailable(self.problem)
            finally:
                self._queue.remove(place)
                self._changed.notify_all()

    def _next_idle(self) -> Slot | None:
        slot = next((slot for slot in self.slots if not slot.lent and slot.is_healthy), None)
        if slot:
            slot.lent = True
            self.slots = (*(other for other in self.slots if other is not slot), slot)  # devices take turns
        return slot

    def _remove(self, condition: Callable[[Slot], bool]) -> list[Slot]:
        with self._changed:
            removed = [slot for slot in self.slots if condition(slot)]
            self.slots = tuple(slot for slot in self.slots if slot not in removed)
        return removed

    def _retire(self, slots: list[Slot]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not any(slot.lent for slot in slots))
        for slot in slots:
            slot.worker.close()
