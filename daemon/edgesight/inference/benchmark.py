"""Timing a candidate in a temporary worker, and the records of that, cached so that a restart is quick."""

import functools
import hashlib
import json
import logging
import math
import os
import platform
import re
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from edgesight import __version__
from edgesight.backends import xnnpack
from edgesight.backends.record import ModelRequest
from edgesight.cameras.frame import Picture, RgbPicture
from edgesight.config.schema import ModelConfig
from edgesight.inference.agreement import compare, raw_findings
from edgesight.inference.candidate import Candidate
from edgesight.inference.launcher import WarmWorker, inference_timeout
from edgesight.inference.sizes import preprocess_like
from edgesight.models.decoders import sam
from edgesight.models.model import Model
from edgesight.models.trial import draw_shapes
from edgesight.plumbing.files import cache_folder, write_atomically
from edgesight.values.geometry import Size
from edgesight.values.results import Finding
from edgesight.worker.runtimes import Placement

log = logging.getLogger(__name__)


DRAWN_PICTURES = 3


FORMAT = 1
MIN_SPEEDUP = 1.1  # a rewrite or an accelerator must beat the plain CPU by more than timing noise
RESIZED_COST = 0.5  # of the time at the model's own size: what smaller inputs take on a busy street
CPU_LINES = re.compile(
    r"^(?:model name|flags|features|cpu part|isa|uarch)\s*:.*", re.IGNORECASE | re.MULTILINE
)


@dataclass(frozen=True)
class TimingLimits:
    """How long to go on timing, once every picture has been run."""

    runs: int = 10
    seconds: float = 0.15


@dataclass(frozen=True)
class Timing:
    """A candidate's times in seconds, and its findings."""

    placement: Placement
    times: list[float]
    cpu_times: list[float]
    findings: list[tuple[Finding, ...]]  # for each picture
    findings_by_size: dict[Size, tuple[Finding, ...]] = field(default_factory=dict)  # for the first


def time_candidate(
    candidate: Candidate,
    warm: WarmWorker,
    pictures: Sequence[Picture],
    limits: TimingLimits,
    settings: ModelConfig,
    resized: Sequence[Model] = (),
    like: Model | None = None,
) -> Timing:
    """Run every picture, go on timing within `limits`, and close the worker.

    The first picture is then run at the size of each of `resized`, or at its scale if there is no such input.
    With `like`, every picture is shown at that model's scale.
    """
    placement, timeout = warm.worker.placement, inference_timeout(settings, warm.first_seconds)
    if warm.first_seconds is None and placement.emulated:  # it would take minutes, and can't be chosen
        warm.worker.close()
        return Timing(placement, [math.inf], [math.inf], [])
    findings: list[tuple[Finding, ...]] = []
    times: list[float] = []
    cpu_times: list[float] = []
    end = time.monotonic() + limits.seconds
    with warm.worker as worker:
        while len(times) < len(pictures) or (len(times) < limits.runs and time.monotonic() < end):
            picture = pictures[len(times) % len(pictures)]
            tensors, window, _, _ = preprocess_like(candidate.model, like or candidate.model, picture)
            reply = worker.invoke(tensors, timeout)
            # On the CPU, time beyond its own CPU time was spent waiting for a core.
            times.append(min(reply.seconds, reply.cpu_seconds) if candidate.on_cpu else reply.seconds)
            cpu_times.append(reply.cpu_seconds)
            if len(findings) < len(pictures):
                findings.append(raw_findings(candidate.model, reply.outputs, window))
        by_size = {}
        for other in resized:
            model = candidate.model_at(other.pixels.size)
            tensors, window, _, _ = preprocess_like(model, other, pictures[0])
            by_size[other.pixels.size] = raw_findings(model, worker.invoke(tensors, timeout).outputs, window)
    return Timing(placement, times, cpu_times, findings, by_size)


def differences(model: Model, reference: Timing, timing: Timing) -> list[str]:
    """How the two disagree, for each picture on which they do."""
    pairs = zip(reference.findings, timing.findings, strict=False)
    return [text for expected, got in pairs if (text := compare(model.task, expected, got).difference)]


def size_difference(model: Model, reference: Timing, timing: Timing) -> str | None:
    """How the two disagree at the first size at which they do."""
    for (width, height), got in timing.findings_by_size.items():
        if text := compare(model.task, reference.findings_by_size[width, height], got).difference:
            return f"at {width}x{height}, {text}"
    return None


def drawn_pictures(model: Model) -> list[Picture]:
    """The pictures on which backends are compared. They are the same every time."""
    if model.promptable:
        return [sam.disc_picture()]
    return [RgbPicture(draw_shapes(seed)) for seed in range(DRAWN_PICTURES)]


@dataclass(frozen=True, kw_only=True)
class BenchmarkRecord:
    """What is known of a candidate: its speed, and whether it agrees with the CPU."""

    failure: str | None = None  # it didn't run at all
    seconds: float = 0.0  # 0: it was listed, so it was never timed
    cpu_seconds: float = 0.0
    timed_twice: bool = False
    ops_claimed: int = 0
    emulated: bool = False
    difference: str | None = None  # how its answers differ from the CPU's
    spot_checked: bool = False  # it agreed with the CPU on a real frame, if only an empty one
    agreed_frames: int = 0  # real frames that held something
    disagreed_frames: int = 0

    @classmethod
    def from_timing(cls, timing: Timing, differences: list[str]) -> Self:
        """The record of a timing. It disagrees only if most pictures differ: one in three can be rounding."""
        return cls(
            seconds=min(timing.times),
            cpu_seconds=min(timing.cpu_times),
            ops_claimed=timing.placement.ops_claimed,
            emulated=timing.placement.emulated,
            difference=differences[0] if 2 * len(differences) > len(timing.findings) else None,
        )

    def cost(self, candidate: Candidate) -> float:
        """Latency plus twice the CPU time, so an accelerator that frees a core may be three times as slow."""
        factor = RESIZED_COST if candidate.resized else 1 if candidate.is_plain else MIN_SPEEDUP
        return (self.seconds + 2 * self.cpu_seconds) * factor


class BenchmarkCache:
    """One model's records on disk, keyed by all that could change them."""

    def __init__(self, request: ModelRequest) -> None:
        self._request = request
        self._folder = cache_folder() / "verdicts"
        self._known: dict[Path, BenchmarkRecord | None] = {}

    def get(self, candidate: Candidate) -> BenchmarkRecord | None:
        """Its record, from memory or else from disk."""
        path = self._path(candidate)
        if path not in self._known:
            try:
                self._known[path] = BenchmarkRecord(**json.loads(path.read_bytes()))
            except (OSError, ValueError, TypeError):
                self._known[path] = None
        return self._known[path]

    def put(self, candidate: Candidate, record: BenchmarkRecord) -> None:
        """Replace its record."""
        if record == self.get(candidate):
            return
        path = self._path(candidate)
        self._known[path] = record
        if not (record.failure or record.seconds or record.ops_claimed):
            return  # a listed backend that claims nothing gets a new chance at each start
        try:
            with write_atomically(path) as file:
                file.write(json.dumps(asdict(record)).encode())
        except OSError as error:
            log.info("can't save a benchmark in %s: %s", self._folder, error.strerror)

    def _path(self, candidate: Candidate) -> Path:
        model, reference = candidate.model, self._request.variants.primary
        key = (
            (__version__, xnnpack.runtime_fingerprint(), _cpu_fingerprint()),
            (model.digest, model.decoder, model.family.digest, model.pixels, reference.digest),
            (candidate.label, candidate.python, candidate.fingerprint),
            [(spec.module, spec.threads, spec.library, spec.options) for spec in candidate.specs],
        )
        return self._folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.v{FORMAT}.json"


@functools.cache
def _cpu_fingerprint() -> str:
    try:
        lines = sorted(set(CPU_LINES.findall(Path("/proc/cpuinfo").read_text())))
    except OSError:
        lines = []
    return f"{platform.machine()} {os.cpu_count()} {lines}"
