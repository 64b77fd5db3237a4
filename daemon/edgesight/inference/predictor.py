"""A model that any thread can call, on whichever backend is best at the moment."""

import functools
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from edgesight.backoff import Backoff
from edgesight.cameras.frame import Picture
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import EdgesightError, InputError, Unavailable
from edgesight.geometry import WHOLE, Box
from edgesight.inference.launcher import STRIKES
from edgesight.inference.probing import make_request
from edgesight.inference.supervisor import Supervisor
from edgesight.inference.tpus import TpuAllocator
from edgesight.inference.validation import Inference, ShadowValidator
from edgesight.isolation import Cancelled, WorkerFailed
from edgesight.models.decoders import RESULT_FIELD, decode
from edgesight.models.model import Model
from edgesight.models.preprocess import ModelInput, preprocess
from edgesight.results import Result
from edgesight.stats import ModelStats
from edgesight.tensors import Array, convert

log = logging.getLogger(__name__)


ATTEMPTS = STRIKES + 1  # enough for one request to reach the next backend
LATENCY_SMOOTHING = 0.1
CLOSE_SECONDS = 0.5


class Predictor:
    def __init__(
        self,
        name: str,
        settings: ModelConfig,
        config: Config,
        *,
        spare_tpu: bool = False,
        tpus: TpuAllocator | None = None,
    ) -> None:
        self.name = name
        self.model: Model | None = None  # None until the file is there and read
        self.fatal: InputError | None = None  # the model itself is bad
        self.settings = self._settings = settings
        self._make_request = functools.partial(
            make_request, name, settings, config, spare_tpu=spare_tpu, tpus=tpus
        )
        self._supervisor: Supervisor | None = None
        self._problem: str | None = None
        self._settled = threading.Event()  # the first try is over, for better or worse
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"model {name}", daemon=True)
        self._counting = threading.Lock()
        self._inferences = 0
        self._latency = 0.0

    def start(self) -> None:
        """Returns at once. Downloads, trials and retries go on in the background until `close`."""
        self._thread.start()

    def wait_ready(self, timeout: float | None = None) -> None:
        """Raises InputError for a bad model, and Unavailable if no backend works."""
        if not self._settled.wait(timeout):
            raise Unavailable(f"model {self.name} is still starting")
        if self.fatal:
            raise self.fatal
        if problem := self._working().pool.problem:
            raise Unavailable(problem)

    def close(self) -> None:
        self._closed.set()
        if self._supervisor:
            self._supervisor.close()
            self._thread.join(CLOSE_SECONDS)

    def review_corals(self) -> None:
        """After the allocator is configured anew. Returns once it holds no Coral that is now another's."""
        if self._supervisor:
            self._supervisor.review_corals()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def predict(self, picture: Picture, *, threshold: float | None = None) -> Result:
        """Callers are served in order. Raises Unavailable while no backend works."""
        return self.predict_with_input(picture, threshold)[0]

    def predict_with_input(self, picture: Picture, threshold: float | None) -> tuple[Result, ModelInput]:
        made = []

        def prepare(model: Model) -> tuple[Array, Box]:
            made.append(preprocess(model, picture))
            return made[-1].tensors[0], made[-1].window

        inference = None
        while inference is None:
            answered, validator = self._infer(prepare)
            inference = validator.check(picture, answered) if validator else answered
        model, settings = inference.candidate.model, self._settings
        threshold = settings.threshold if threshold is None else threshold
        findings = decode(
            model, inference.reply.outputs, inference.window, threshold=threshold, top_k=settings.top_k
        )
        return Result(
            width=picture.width,
            height=picture.height,
            model=self.name,
            backend=inference.candidate.backend,
            inference_ms=inference.reply.seconds * 1000,
            **{RESULT_FIELD[model.task]: findings},  # type: ignore[arg-type]
        ), made[-1]

    def invoke_raw(self, tensor: Array) -> list[Array]:
        """Input and outputs are those of `self.model`, whichever twin runs."""
        self._working()
        ours = self.model
        assert ours is not None
        if (tensor.shape, tensor.dtype.name) != (ours.input.shape, ours.input.dtype):
            raise InputError(f"model {self.name} takes {ours.input}, not {tensor.dtype} {list(tensor.shape)}")
        inference, _ = self._infer(lambda twin: (convert(tensor, ours.input, twin.input), WHOLE))
        return convert_outputs(inference.reply.outputs, inference.candidate.model, ours)

    def stats(self) -> ModelStats:
        supervisor = self._supervisor
        if supervisor is None:
            return ModelStats(backend=None, reason=self._problem or "starting")
        slots = supervisor.pool.slots
        return ModelStats(
            backend=slots[0].candidate.backend if slots else None,
            reason=supervisor.reason if slots or supervisor.pool.problem else "replacing a worker",
            latency_ms=self._latency * 1000,
            inferences=self._inferences,
            workers=len(slots),
            failures=supervisor.failures,
            optimized=bool(slots) and slots[0].candidate.optimized,
        )

    def worker_pids(self) -> list[int]:
        if (supervisor := self._supervisor) is None:
            return []
        workers = [slot.worker for slot in supervisor.pool.slots]
        if (validator := supervisor.validator) and (checker := validator.worker):
            workers.append(checker)
        return [worker.child.pid for worker in workers]

    def _working(self) -> Supervisor:
        if self._supervisor is None:
            raise Unavailable(self._problem or f"model {self.name} is starting")
        return self._supervisor

    def _infer(
        self, prepare: Callable[[Model], tuple[Array, Box]]
    ) -> tuple[Inference, ShadowValidator | None]:
        """A request that costs its worker's life goes again, to the replacement or the next backend."""
        supervisor = self._working()
        active = supervisor.active
        if active is None:
            raise Unavailable(supervisor.pool.problem or f"model {self.name} is starting")
        model = active.model
        tensor, window = prepare(model)  # before the wait, so that it overlaps another caller's inference
        cause = "its worker was stopped"
        for _ in range(ATTEMPTS):
            try:
                with supervisor.pool.borrow() as slot:
                    if slot.candidate.model is not model:
                        model = slot.candidate.model
                        tensor, window = prepare(model)
                    reply = slot.worker.invoke([tensor], slot.timeout)
                    slot.answered = True
            except (WorkerFailed, Cancelled) as failure:
                cause = str(failure) or cause
            else:
                self._count(reply.seconds)
                return Inference(slot.candidate, reply, window), slot.validator
        raise Unavailable(f"model {self.name}: one picture cost {ATTEMPTS} workers in a row: {cause}")

    def _count(self, seconds: float) -> None:
        with self._counting:
            self._inferences += 1
            self._latency += (seconds - self._latency) * max(LATENCY_SMOOTHING, 1 / self._inferences)

    def _run(self) -> None:
        backoff = Backoff(2, 120)
        while not self._closed.is_set() and self.fatal is None:
            self._attempt()
            self._settled.set()
            if self._supervisor is None and self.fatal is None:
                self._closed.wait(backoff.next_delay())
            elif self._supervisor and self.fatal is None:
                self._supervisor.wait()
        self._settled.set()

    def _attempt(self) -> None:
        try:
            if self._supervisor is None:
                request = self._make_request()
                self.model = request.variants.primary
                self._supervisor = Supervisor(request)
            if not self._closed.is_set():
                self._supervisor.tend()
            self._problem = None
        except InputError as error:
            self.fatal, self._problem = error, str(error)
        except Exception as error:  # whatever it was, this thread must live to try again
            self._report(error)

    def _report(self, error: Exception) -> None:
        expected = isinstance(error, EdgesightError)
        problem = str(error) if expected else f"{type(error).__name__}: {error}"
        is_news, self._problem = problem != self._problem, problem
        if self._supervisor and not self._supervisor.pool.slots:
            self._supervisor.pool.refuse(problem)
        if not self._settled.is_set():
            self._settled.set()
            self._closed.wait(CLOSE_SECONDS)  # a one-shot command now prints the failure itself, and closes
        if is_news and not (expected and self._closed.is_set()):
            log.warning("model %s: %s. Trying again", self.name, problem, exc_info=not expected)


def convert_outputs(outputs: Sequence[Array], source: Model, target: Model) -> list[Array]:
    """Of a twin's outputs, only those that the decoder reads can be matched. Any other is zeros."""
    if source.digest == target.digest:
        return list(outputs)
    converted = [np.zeros(spec.shape, spec.dtype) for spec in target.outputs]
    for ours, theirs in zip(source.output_order, target.output_order, strict=True):
        converted[theirs] = convert(outputs[ours], source.outputs[ours], target.outputs[theirs])
    return converted
