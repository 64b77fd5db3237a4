"""What `profile` reports: a model's operators, timed in a throw-away process, and their totals."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from edgesight import limits
from edgesight.backends import profiler
from edgesight.boards.cpu import default_threads
from edgesight.config.schema import GpuConfig, ModelConfig
from edgesight.errors import InputError
from edgesight.inference.isolation import WorkerFailed, call_isolated
from edgesight.inference.worker_process import MODEL_SIGNALS
from edgesight.models.model import EDGETPU_OP, SSD_OP
from edgesight.models.structure import Unreadable, read_structure
from edgesight.models.twins import catalogue_files, open_twins, twin_path

DEADLINE = 900.0  # a software GPU can take a minute for one run
_DETAILS = re.compile(r" ?\(.*?\)| -> .*")  # a kernel's layout and types, and what was fused into it


def time_operators(settings: ModelConfig, backend: str, gpu: GpuConfig, runs: int) -> dict[str, Any]:
    path, threads = _cpu_file(settings), settings.threads or default_threads()
    try:
        measured: profiler.Profile = call_isolated(
            f"{profiler.__name__}:profile", path, backend, threads, gpu.precision, runs, deadline=DEADLINE
        )
    except WorkerFailed as failure:
        if failure.killed_by in MODEL_SIGNALS and backend != "gpu":
            raise InputError(f"{path}: the runtime can't run this model: {failure}") from None
        raise
    steps = measured["steps"]
    return {
        "model": str(path),
        "backend": backend,
        "device": measured["device"],
        "threads": threads,
        "runs": measured["runs"],
        "total_ms": round(sum(step["ms"] for step in steps), 3),
        "operators": [{**step, "kind": kind_of(step), "ms": round(step["ms"], 3)} for step in steps],
        "by_kind": _totals(steps, lambda step: {"kind": kind_of(step), "ran_by": step["ran_by"]}),
        "by_runner": _totals(steps, lambda step: {"ran_by": step["ran_by"]}),
    }


def kind_of(step: profiler.Step) -> str:
    return _DETAILS.sub("", step["name"])


def _totals(
    steps: Sequence[profiler.Step], group_of: Callable[[profiler.Step], dict[str, str]]
) -> list[dict[str, Any]]:
    """Slowest first."""
    groups = defaultdict(list)
    for step in steps:
        groups[tuple(group_of(step).items())].append(step["ms"])
    ranked = sorted(groups.items(), key=lambda group: -sum(group[1]))
    return [{**dict(group), "count": len(times), "ms": round(sum(times), 3)} for group, times in ranked]


def _cpu_file(settings: ModelConfig) -> Path:
    """It needn't be a vision model, as its answers are never read."""
    path = settings.path or (None if settings.name else settings.edgetpu_path) or catalogue_files(settings)[0]
    try:
        custom_ops = read_structure(limits.read_limited(path, limits.MODEL_BYTES)).custom_ops
    except Unreadable as error:
        raise InputError(f"{path}: {error}") from None
    if EDGETPU_OP in custom_ops:
        twins = open_twins(settings)
        if twins.cpu is None:
            wanted = twin_path(twins.either)
            raise InputError(
                f"{path}: a Coral runs it as one operator; profiling needs its CPU twin, {wanted}"
            )
        return twins.cpu.path
    if strange := sorted(custom_ops - {SSD_OP}):
        raise InputError(f"{path}: it needs the custom op {', '.join(strange)}, which LiteRT doesn't have")
    return path
