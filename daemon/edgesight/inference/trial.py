"""Trying a candidate in a throw-away worker: what it claims, what it answers and how long it takes."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import cv2
import numpy as np

from edgesight.backends.session import Launch, Placement
from edgesight.cameras.frame import Picture, RgbPicture
from edgesight.geometry import WHOLE, Box
from edgesight.inference.agreement import compare, raw_findings
from edgesight.inference.candidate import Candidate
from edgesight.inference.isolation import START_SECONDS, Errand, WorkerFailed
from edgesight.inference.staging import whole_frame
from edgesight.inference.worker_process import WorkerProcess
from edgesight.models.model import Model
from edgesight.results import Finding
from edgesight.tensors import Array
from edgesight.vision.preprocess import fill_input

DRAWN_PICTURES = 3
DRAWN_SIDE = 320


@dataclass(frozen=True)
class Effort:
    """How long to go on timing, once every picture has been run."""

    runs: int = 10
    seconds: float = 0.15


@dataclass(frozen=True)
class Trial:
    placement: Placement
    times: list[float]
    cpu_times: list[float]
    findings: list[tuple[Finding, ...]]  # for each picture


@dataclass(frozen=True)
class WarmWorker:
    worker: WorkerProcess
    placement: Placement
    first_seconds: float


def make_input(model: Model, picture: Picture) -> tuple[Array, Box]:
    if frame := whole_frame(model, picture):
        return frame
    tensor = np.empty(model.input.shape, model.input.dtype)
    return tensor, fill_input(model, picture, tensor)


def warm_up(
    candidate: Candidate,
    launch: Launch,
    patience: float,
    errand: Errand,
    import_deadline: float = START_SECONDS,
) -> WarmWorker:
    """A worker that has made one real inference, since loading alone proves little."""
    with ExitStack() as on_failure:
        worker = on_failure.enter_context(WorkerProcess(launch, candidate.python))
        errand.adopt(worker.child)
        placement = worker.start(patience, import_deadline)
        spec = candidate.model.input
        answer = worker.invoke([np.zeros(spec.shape, spec.dtype)], patience)
        _require_readable(candidate.model, answer.outputs)
        on_failure.pop_all()
    return WarmWorker(worker, placement, answer.seconds)


def _require_readable(model: Model, outputs: Sequence[Array]) -> None:
    try:
        raw_findings(model, outputs, WHOLE)
    except (ValueError, IndexError):
        shapes = ", ".join(str(list(output.shape)) for output in outputs)
        cause = f"its answers are wrong: outputs of shape {shapes} can't be read as {model.decoder}"
        raise WorkerFailed(cause, bad_input=True) from None


def run_trial(
    candidate: Candidate, warm: WarmWorker, pictures: Sequence[Picture], effort: Effort, deadline: float
) -> Trial:
    findings: list[tuple[Finding, ...]] = []
    times: list[float] = []
    cpu_times: list[float] = []
    end = time.monotonic() + effort.seconds
    with warm.worker as worker:
        while len(times) < len(pictures) or (len(times) < effort.runs and time.monotonic() < end):
            tensor, window = make_input(candidate.model, pictures[len(times) % len(pictures)])
            answer = worker.invoke([tensor], deadline)
            # On the CPU, time beyond its own CPU time was spent waiting for a core.
            times.append(min(answer.seconds, answer.cpu_seconds) if candidate.on_cpu else answer.seconds)
            cpu_times.append(answer.cpu_seconds)
            if len(findings) < len(pictures):
                findings.append(raw_findings(candidate.model, answer.outputs, window))
    return Trial(warm.placement, times, cpu_times, findings)


def differences(model: Model, reference: Trial, trial: Trial) -> list[str]:
    """One for each picture on which the two disagree."""
    pairs = zip(reference.findings, trial.findings, strict=True)
    return [text for expected, got in pairs if (text := compare(model.task, expected, got).difference)]


def drawn_pictures() -> list[Picture]:
    """Soft shapes, which stir a network far more than noise does. They are the same every time."""
    return [RgbPicture(_draw(np.random.default_rng(seed))) for seed in range(DRAWN_PICTURES)]


def _draw(random: "np.random.Generator") -> Array:
    canvas = cv2.resize(random.integers(40, 216, (4, 4, 3), np.uint8), (DRAWN_SIDE, DRAWN_SIDE))
    for _ in range(6):
        x, y, width, height, angle = random.integers(20, DRAWN_SIDE - 20, 5).tolist()
        colour = random.integers(0, 256, 3).tolist()
        cv2.ellipse(canvas, (x, y), (width // 4, height // 4), angle, 0, 360, colour, cv2.FILLED)
    return cv2.blur(canvas, (3, 3))
