"""A model that any thread can call, on whichever backend is best at the moment."""

import functools
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from edgesight.backends.tpus import TpuAllocator
from edgesight.cameras.frame import Picture
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import DecoderFault, InputError, Unavailable
from edgesight.inference.candidate import Candidate
from edgesight.inference.launcher import CRASH_LIMIT, PROMPTABLE_TIMEOUT, inference_timeout
from edgesight.inference.pool import Reply, Slot
from edgesight.inference.probing import make_request
from edgesight.inference.shadowing import Inference
from edgesight.inference.sizes import by_area
from edgesight.inference.supervisor import Supervisor
from edgesight.models.decoders import sam
from edgesight.models.model import Model
from edgesight.models.preprocess import ModelInput, preprocess
from edgesight.plumbing.isolation import Cancelled, WorkerFailed
from edgesight.plumbing.redaction import redact
from edgesight.values.geometry import Box, Point, Size
from edgesight.values.results import RESULT_FIELD, Finding, Result
from edgesight.values.stats import ModelStats
from edgesight.values.tensors import Array, convert

ATTEMPTS = CRASH_LIMIT + 1  # enough for one request to reach the next backend
LATENCY_SMOOTHING = 0.1
FAULT_SECONDS = 60.0  # for which a fault in a decoder file stays a problem


class Predictor:
    """A model for any thread to call, in turn. Use `with`, or `start` and `close`."""

    def __init__(
        self, name: str, settings: ModelConfig, config: Config, tpus: TpuAllocator | None = None
    ) -> None:
        self.name, self.settings = name, settings
        self._supervisor = Supervisor(name, functools.partial(make_request, name, settings, config, tpus))
        self._counting = threading.Lock()
        self.is_closed = False
        self._inferences = 0
        self._latency = 0.0
        self._fault: tuple[str, float] | None = None  # its decoder file's latest, and when

    @property
    def model(self) -> Model | None:
        """The model's description, or None until its file is there and read."""
        return self._supervisor.model

    @property
    def fatal(self) -> InputError | None:
        """Why the model can never run."""
        return self._supervisor.fatal

    @property
    def problem(self) -> str | None:
        """Why no backend works. None too while the first is being started, or a worker replaced."""
        supervisor = self._supervisor
        return supervisor.pool.problem if supervisor.settled.is_set() else None

    @property
    def can_predict(self) -> bool:
        """Whether a worker serves, or is being replaced."""
        return self._supervisor.pool.problem is None

    def input_sizes(self) -> list[Size]:
        """The input sizes that the present backend takes, smallest first. The last is the model's own."""
        assert self.model is not None
        resized = active.resized if (active := self._supervisor.active) else ()
        return [*by_area(each.pixels.size for each in resized), self.model.pixels.size]

    def start(self) -> None:
        """Start the model in the background, where downloads, benchmarks and retries go on until `close`."""
        self._supervisor.start()

    def wait_ready(self, timeout: float | None = None) -> None:
        """Wait for the first start. Raises InputError for a bad model, or Unavailable with no backend."""
        if not self._supervisor.settled.wait(timeout):
            raise Unavailable(f"model {self.name} is still starting")
        if self.fatal:
            raise self.fatal
        if problem := self._supervisor.pool.problem:
            raise Unavailable(problem)

    def review_corals(self) -> None:
        """Let go of any Coral that a reload has given to another model."""
        self._supervisor.review_corals()

    def close(self) -> None:
        """Stop the workers. Calls in progress raise Unavailable."""
        self.is_closed = True
        self._supervisor.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def predict(self, picture: Picture, *, threshold: float | None = None) -> Result:
        """Run the model on a picture. Raises Unavailable while no backend works."""
        threshold = self.settings.threshold if threshold is None else threshold
        return self.predict_with_input(picture, threshold)[0]

    def predict_with_input(
        self, picture: Picture, threshold: float, size: Size | None = None
    ) -> tuple[Result, ModelInput]:
        """The result, and the picture as the model was given it. `size` is one of `input_sizes`."""
        model = self._active().model_at(size)
        given = preprocess(model, picture)  # before the wait, so that it overlaps another caller's inference

        def tensors_for(slot: Slot) -> list[Array]:
            nonlocal model, given
            if (running := slot.candidate.model_at(size)) is not model:
                model, given = running, preprocess(running, picture)
            return given.tensors

        inference: Inference | None = None
        while inference is None:
            slot, reply = self._invoke(tensors_for)
            inference = Inference(slot.candidate.backend, model, reply, given.window)
            inference = slot.checker.check(picture, inference) if slot.checker else inference
        backend, model, reply, window = inference
        return self._result(
            picture, backend, reply, self._decode(model, reply.outputs, window, threshold)
        ), given

    def outline(
        self,
        picture: Picture,
        *,
        points: Sequence[Point] = (),
        box: Box | None = None,
        outside: Sequence[Point] = (),
    ) -> Result:
        """Outline what is pointed at, with SAM. A second prompt on the same picture is much quicker."""
        result, outputs = self.run_prompt(picture, sam.encode_prompt(points, box, outside))
        size, is_ambiguous = (picture.width, picture.height), sam.is_ambiguous(points, box) and not outside
        return replace(result, segments=sam.outline(outputs, size, ambiguous=is_ambiguous))

    def run_prompt(self, picture: Picture, prompt: Sequence[Array]) -> tuple[Result, list[Array]]:
        """A result with no findings yet, and the outputs of the signature that takes these tensors."""

        def tensors_for(slot: Slot) -> Sequence[Array]:
            if slot.encoded and slot.encoded() is picture:
                return prompt
            pixels = sam.encode_picture(slot.candidate.model, picture)
            slot.encoded = weakref.ref(picture)
            return [pixels, *prompt]

        slot, reply = self._invoke(tensors_for)
        return self._result(picture, slot.candidate.backend, reply, ()), reply.outputs

    def invoke_raw(self, tensor: Array) -> list[Array]:
        """Run one tensor. The input and outputs are those of `self.model`, whichever twin runs."""
        self._active()
        ours = self.model
        assert ours is not None
        if (tensor.shape, tensor.dtype.name) != (ours.input.shape, ours.input.dtype):
            raise InputError(f"model {self.name} takes {ours.input}, not {tensor.dtype} {list(tensor.shape)}")
        slot, reply = self._invoke(lambda slot: [convert(tensor, ours.input, slot.candidate.model.input)])
        return _convert_outputs(reply.outputs, slot.candidate.model, ours)

    def stats(self) -> ModelStats:
        """This model's part of `stats`."""
        supervisor, slots = self._supervisor, self._supervisor.pool.slots
        return ModelStats(
            backend=slots[0].candidate.backend if slots else None,
            reason=supervisor.reason if slots or supervisor.pool.problem else "replacing a worker",
            problem=supervisor.reason
            if slots and supervisor.is_degraded
            else self.problem or self._recent_fault,
            latency_ms=self._latency * 1000,
            inferences=self._inferences,
            workers=len(slots),
            failures=supervisor.failures,
            optimized=bool(slots) and slots[0].candidate.optimized,
            warnings=supervisor.warnings or None,
        )

    def worker_pids(self) -> list[int]:
        """The process ids of its workers, with any that checks their answers."""
        workers, checker = [slot.worker for slot in self._supervisor.pool.slots], self._supervisor.checker
        return [worker.child.pid for worker in (*workers, checker and checker.worker) if worker]

    @property
    def _recent_fault(self) -> str | None:
        fault = self._fault
        return fault[0] if fault and time.monotonic() - fault[1] < FAULT_SECONDS else None

    def _active(self) -> Candidate:
        if (active := self._supervisor.active) is None:
            raise Unavailable(self._supervisor.pool.problem or f"model {self.name} is starting")
        return active

    def _invoke(self, tensors_for: Callable[[Slot], Sequence[Array]]) -> tuple[Slot, Reply]:
        """Run one request. If that ends its worker, send it to the replacement or to the next backend."""
        cause = "its worker was stopped"
        for _ in range(ATTEMPTS):
            try:
                with self._supervisor.pool.borrow() as slot:
                    reply = slot.worker.invoke(tensors_for(slot), slot.timeout or PROMPTABLE_TIMEOUT)
                    slot.timeout = slot.timeout or inference_timeout(self.settings, reply.seconds)
                    slot.answered = True
            except (WorkerFailed, Cancelled) as failure:
                cause = str(failure) or cause
            else:
                with self._counting:
                    self._inferences += 1
                    self._latency += (reply.seconds - self._latency) * max(
                        LATENCY_SMOOTHING, 1 / self._inferences
                    )
                return slot, reply
        raise Unavailable(f"model {self.name}: one picture cost {ATTEMPTS} workers in a row: {cause}")

    def _decode(
        self, model: Model, outputs: list[Array], window: Box, threshold: float
    ) -> tuple[Finding, ...]:
        """`model` is the one that the worker ran. A subclass may have more to compute from its outputs."""
        try:
            return model.decode(outputs, window, threshold=threshold, top_k=self.settings.top_k)
        except DecoderFault as fault:  # a second model has no camera to report it
            self._fault = redact(str(fault)), time.monotonic()
            raise

    def _result(self, picture: Picture, backend: str, reply: Reply, findings: tuple[Finding, ...]) -> Result:
        assert self.model is not None
        return Result(
            width=picture.width,
            height=picture.height,
            model=self.name,
            backend=backend,
            inference_ms=reply.seconds * 1000,
            **{RESULT_FIELD[self.model.task]: findings},  # type: ignore[arg-type]
        )


def _convert_outputs(outputs: Sequence[Array], source: Model, target: Model) -> list[Array]:
    """One twin's outputs in the other's order and quantisation. Any that no decoder reads are zeros."""
    if source.digest == target.digest:
        return list(outputs)
    converted = [np.zeros(spec.shape, spec.dtype) for spec in target.outputs]
    for ours, theirs in zip(source.output_order, target.output_order, strict=True):
        converted[theirs] = convert(outputs[ours], source.outputs[ours], target.outputs[theirs])
    return converted
