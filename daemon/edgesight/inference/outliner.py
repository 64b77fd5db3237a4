"""A model that outlines what is pointed at. Any thread can call it, and its worker is replaced if it dies."""

import logging
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from edgesight.backoff import Backoff
from edgesight.cameras.frame import Picture
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import InputError, Unavailable
from edgesight.geometry import Box, Point
from edgesight.isolation import Cancelled, CancelScope
from edgesight.models.catalogue import is_promptable as is_outliner
from edgesight.models.decoders.segmentation import segment_from_mask
from edgesight.results import Result
from edgesight.stats import ModelStats

if TYPE_CHECKING:
    from edgesight.inference.outliner_worker import OutlinerWorker

__all__ = ["Outliner", "is_outliner"]

log = logging.getLogger(__name__)

LABEL = "object"  # the model knows shapes, not names


class Outliner:
    def __init__(self, name: str, settings: ModelConfig, config: Config) -> None:
        self.name = name
        self.fatal: InputError | None = None  # the checkpoint or the settings are bad
        self._settings = settings
        self._config = config
        self._worker: OutlinerWorker | None = None
        self._reason = "starting"  # why this backend, or why none
        self._scope = CancelScope()
        self._backoff = Backoff(2, 600)
        self._turn = threading.Lock()
        self._settled = threading.Event()  # the first try is over, for better or worse
        self._closed = threading.Event()
        self._inferences = self._failures = 0

    def start(self) -> None:
        """Returns at once. The download, the build and retries go on in the background until `close`."""
        threading.Thread(target=self._run, name=f"model {self.name}", daemon=True).start()

    def wait_ready(self, timeout: float | None = None) -> None:
        """Raises InputError for a bad checkpoint, and Unavailable if no backend works."""
        self._settled.wait(timeout)
        if self.fatal:
            raise self.fatal
        self._working()

    def close(self) -> None:
        self._closed.set()
        self._scope.cancel()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def outline(self, picture: Picture, *, points: Sequence[Point] = (), box: Box | None = None) -> Result:
        """One segment, or none. A second question about the same picture takes a fraction of the time."""
        with self._turn:
            worker = self._working()
            try:
                mask = worker.mask(picture, points, box)
            except Cancelled:
                raise Unavailable(f"model {self.name}: its worker was stopped") from None
            self._inferences += 1
            self._backoff.reset()
            return Result(
                width=picture.width,
                height=picture.height,
                model=self.name,
                backend=worker.backend,
                inference_ms=worker.seconds * 1000,
                segments=(segment_from_mask(mask, LABEL, 0),) if mask.any() else (),
            )

    def stats(self) -> ModelStats:
        worker = self._worker
        return ModelStats(
            backend=worker.backend if worker else None,
            reason=self._reason,
            latency_ms=worker.seconds * 1000 if worker else 0.0,
            inferences=self._inferences,
            workers=1 if worker else 0,
            failures=self._failures,
        )

    def worker_pids(self) -> list[int]:
        return [worker.process.child.pid] if (worker := self._worker) else []

    def _working(self) -> "OutlinerWorker":
        if (worker := self._worker) is None:
            raise Unavailable(f"model {self.name}: {self._reason}")
        return worker

    def _run(self) -> None:
        from edgesight.inference.outliner_worker import start_best

        while not self._closed.is_set() and self.fatal is None:
            try:
                self._keep(*start_best(self._settings, self._config, self._scope))
            except Cancelled:
                self._reason = "stopped"
            except InputError as error:
                self.fatal, self._reason = error, str(error)
            except Exception as error:  # whatever it was, this thread must live to try again
                self._report(error)
            self._settled.set()
            self._closed.wait(self._backoff.next_delay())

    def _keep(self, worker: "OutlinerWorker", reason: str) -> None:
        """Offers the worker to callers for as long as it lives."""
        child, ended = worker.process.child, threading.Event()
        child.on_exit = ended.set
        self._worker, self._reason = worker, reason
        log.info("model %s runs on %s: %s", self.name, worker.backend, reason)
        self._settled.set()
        if child.alive:
            ended.wait()
        self._worker, self._reason = None, "replacing a worker"
        self._scope.release(child)
        with self._turn:
            worker.process.close()
        if self._closed.is_set():
            raise Cancelled
        self._failures += 1
        raise child.explain_exit()

    def _report(self, error: Exception) -> None:
        # A one-shot command reports the first failure itself, and the daemon has it in its status.
        if self._settled.is_set() and str(error) != self._reason:
            unexpected = not isinstance(error, Unavailable)
            log.warning("model %s: %s. Trying again", self.name, error, exc_info=unexpected)
        self._reason = str(error)
