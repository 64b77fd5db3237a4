"""`profile`: a model's operators, timed in a temporary process, and their totals."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from edgesight import limits
from edgesight.boards.system import default_threads
from edgesight.cli.options import config_option, json_option, load_or_default, model_option
from edgesight.config.loading import choose_model
from edgesight.config.schema import GpuConfig, ModelConfig
from edgesight.errors import InputError
from edgesight.inference.pool import MODEL_SIGNALS
from edgesight.models.catalogue import catalogue_files
from edgesight.models.onnx_file import is_onnx
from edgesight.models.reading import open_variants, twin_path
from edgesight.models.structure import EDGETPU_OP, UnreadableModel, read_structure
from edgesight.plumbing.files import read_limited
from edgesight.plumbing.isolation import WorkerFailed, call_isolated
from edgesight.values.opcodes import SSD_OP
from edgesight.worker import profiler
from edgesight.worker.profiler import BACKENDS, ENOUGH_SECONDS

TIMEOUT = 900.0  # a software GPU can take a minute for one run
_DETAILS = re.compile(r" ?\(.*?\)| -> .*")  # a kernel's layout and types, and what was fused into it


@click.command(short_help="Show the time that each operator takes.")
@model_option
@click.option(
    "--backend",
    type=click.Choice(["auto", *BACKENDS], case_sensitive=False),
    default="auto",
    help="Those that report on their operators. Default: auto, which here is xnnpack.",
)
@click.option(
    "--runs",
    type=click.IntRange(1, 1000),
    default=20,
    metavar="N",
    help=f"Take the median of N runs, or of those that start within {ENOUGH_SECONDS} s. Default: 20.",
)
@click.option("--threads", type=int, metavar="N", help="Default: chosen for the board.")
@config_option
@json_option
def profile(
    model: str | None, backend: str, runs: int, threads: int | None, config_path: Path | None, as_json: bool
) -> None:
    """Show the time that each operator takes, and who runs it.

    XNNPACK and the GPU fuse operators into kernels of their own, and those are listed in their place.
    """
    config = load_or_default(config_path)
    _, settings = choose_model(model, config, {"threads": threads})
    report = time_operators(settings, "xnnpack" if backend == "auto" else backend, config.gpu, runs)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        _print_text(report)


def _print_text(report: dict[str, Any]) -> None:
    def print_row(number: int, row: dict[str, Any], name: str) -> None:
        share = row["ms"] / (report["total_ms"] or 1)
        click.echo(f"{number:5} {row['ms']:10.3f} {share:6.1%}  {row['ran_by']:8} {name}".rstrip())

    def print_heading(number: str, name: str) -> None:
        click.secho(f"{number:>5} {'ms':>10} {'share':>6}  {'ran by':8} {name}".rstrip(), bold=True)

    print_heading("#", "operator")
    for position, row in enumerate(report["operators"]):
        print_row(position, row, row["name"])
    for totals, heading in (("by_kind", "kind"), ("by_runner", "")):
        click.echo()
        print_heading("count", heading)
        for row in report[totals]:
            print_row(row["count"], row, row.get("kind", ""))
    summary = "\n{total_ms:.1f} ms in all on {backend} ({device}). Threads: {threads}. Runs: {runs}."
    click.echo(summary.format_map(report))


def time_operators(settings: ModelConfig, backend: str, gpu: GpuConfig, runs: int) -> dict[str, Any]:
    """The report that `--json` prints."""
    path, threads = _cpu_file(settings), settings.threads or default_threads()
    try:
        measured: profiler.Profile = call_isolated(
            f"{profiler.__name__}:profile", path, backend, threads, gpu.precision, runs, timeout=TIMEOUT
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
    """A step's name, without its layout, types and fused ops."""
    return _DETAILS.sub("", step["name"])


def _totals(
    steps: Sequence[profiler.Step], group_of: Callable[[profiler.Step], dict[str, str]]
) -> list[dict[str, Any]]:
    """Add up the steps' times by group, slowest first."""
    groups = defaultdict(list)
    for step in steps:
        groups[tuple(group_of(step).items())].append(step["ms"])
    ranked = sorted(groups.items(), key=lambda group: -sum(group[1]))
    return [{**dict(group), "count": len(times), "ms": round(sum(times), 3)} for group, times in ranked]


def _cpu_file(settings: ModelConfig) -> Path:
    """The .tflite to profile. It needn't be a vision model, as its answers are never read."""
    path = settings.path or (None if settings.name else settings.edgetpu_path) or catalogue_files(settings)[0]
    try:
        if is_onnx(content := read_limited(path, limits.MODEL_BYTES)):
            raise UnreadableModel("profile takes only .tflite files; `edgesight bench` times an ONNX model")
        custom_ops = read_structure(content).custom_ops
    except UnreadableModel as error:
        raise InputError(f"{path}: {error}") from None
    if EDGETPU_OP in custom_ops:
        variants = open_variants(settings)
        if variants.primary.needs_edgetpu:
            wanted = twin_path(variants.primary)
            raise InputError(
                f"{path}: a Coral runs it as one operator; profiling needs its CPU twin, {wanted}"
            )
        return variants.primary.path
    if strange := sorted(custom_ops - {SSD_OP}):
        raise InputError(f"{path}: it needs the custom op {', '.join(strange)}, which LiteRT doesn't have")
    return path
