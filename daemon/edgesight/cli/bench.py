"""`bench`: every backend on this board, timed afresh on one model and compared with the CPU."""

import json
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click

from edgesight.backends.record import Absent, Backend, ModelRequest, Role
from edgesight.backends.registry import all_backends
from edgesight.cameras.frame import Picture
from edgesight.cameras.sources.files import read_frames
from edgesight.cli.options import (
    PATH,
    config_option,
    json_option,
    load_or_default,
    model_option,
    reading_options,
)
from edgesight.config.loading import choose_model
from edgesight.errors import Unavailable
from edgesight.inference.agreement import holds_something
from edgesight.inference.benchmark import (
    BenchmarkRecord,
    Timing,
    TimingLimits,
    differences,
    drawn_pictures,
    time_candidate,
)
from edgesight.inference.candidate import Candidate
from edgesight.inference.launcher import start_timeout, warm_up
from edgesight.inference.optimising import faster_form
from edgesight.inference.probing import backends_for, make_request, probe
from edgesight.inference.ranking import Evidence, objection_to
from edgesight.plumbing.isolation import CancelScope, WorkerFailed

MAX_PICTURES = 8
ENOUGH_SECONDS = 3.0
ROW = "{:20} {:>11} {:>11} {:>12}  {}"
AGREEMENT = {True: "yes", False: "no", None: "not checked"}


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One row of `bench`. Its fields are those of `--json`."""

    backend: str
    label: str  # the backend, and the form of the model
    optimized: bool = False
    usable: bool = False  # whether it ran
    problem: str | None = None  # why it didn't, or why `auto` would pass it over
    runtime: str | None = None
    device: str | None = None
    latency_ms: float | None = None  # the median
    cpu_ms: float | None = None
    cost: float | None = None  # what `auto` ranks by
    runs: int = 0
    ops_claimed: int | None = None
    ops_total: int | None = None
    agrees: bool | None = None  # None: there is no CPU to hold it against


class Benchmark:
    """Measures each backend. The first CPU backend that works is the reference for the rest."""

    def __init__(
        self, request: ModelRequest, pictures: Sequence[Picture], timing_limits: TimingLimits
    ) -> None:
        self._request = request
        self._pictures = pictures
        self._timing_limits = timing_limits
        self._reference: Timing | None = None

    @property
    def is_conclusive(self) -> bool:
        """Whether the CPU was sure of anything. If not, agreement proves little."""
        return self._reference is not None and any(map(holds_something, self._reference.findings))

    def run(self, names: Sequence[str] = ()) -> Iterator[Measurement]:
        """Measure these backends, or all that are local. The reference is measured in any case."""
        request = self._request
        local = [each for each in backends_for(request) if each.role is not Role.ON_REQUEST]
        named = [each for name, each in all_backends(request).items() if name in names]
        probed = {each.name: (each, probe(each, request)) for each in local + named}
        # The system's XNNPACK is itself checked, as under `auto`, so it comes after the other CPU backends.
        translated = [
            name for name, (_, each) in probed.items() if isinstance(each, Candidate) and each.is_translated
        ]
        for name in sorted(probed, key=lambda name: (not probed[name][0].on_cpu, name in translated)):
            backend, found = probed[name]
            is_reference = (
                self._reference is None and backend.on_cpu and (backend.is_native or bool(translated))
            )
            if is_reference or not names or name in names:
                with_rewrite = name in translated if translated else is_reference
                yield from self._measure_backend(backend, found, with_rewrite=with_rewrite)

    def _measure_backend(
        self, backend: Backend, probed: Candidate | Absent, *, with_rewrite: bool
    ) -> Iterator[Measurement]:
        if isinstance(probed, Absent):
            yield Measurement(backend=backend.name, label=backend.name, problem=probed.reason)
            return
        for spec in probed.specs:
            yield self._measure(replace(probed, specs=(spec,)))
        may_rewrite = with_rewrite and self._reference and self._request.settings.optimize
        if may_rewrite and (rewritten := faster_form(probed, self._request, CancelScope())):
            yield self._measure(rewritten)

    def _measure(self, candidate: Candidate) -> Measurement:
        named = Measurement(backend=candidate.backend, label=candidate.label, optimized=candidate.optimized)
        timeout = start_timeout(candidate)
        if not candidate.on_cpu:
            timeout = self._request.settings.deadline or timeout
        try:
            warm = warm_up(candidate, candidate.specs[0], timeout)
            timing = time_candidate(
                candidate, warm, self._pictures, self._timing_limits, self._request.settings
            )
        except WorkerFailed as failure:
            return replace(named, problem=str(failure))
        if self._reference is None and candidate.is_plain:
            self._reference = timing
        found = differences(candidate.model, self._reference, timing) if self._reference else []
        record = BenchmarkRecord.from_timing(timing, found)
        return replace(
            named,
            usable=True,
            problem=objection_to(Evidence(candidate, record), ["auto"]),
            runtime=timing.placement.runtime,
            device=timing.placement.device,
            latency_ms=statistics.median(timing.times) * 1000,
            cpu_ms=statistics.median(timing.cpu_times) * 1000,
            cost=record.cost(candidate) * 1000,
            runs=len(timing.times),
            ops_claimed=timing.placement.ops_claimed,
            ops_total=timing.placement.ops_total,
            agrees=record.difference is None if self._reference else None,
        )


@click.command(short_help="Time a model on each backend.")
@model_option
@click.option("--backend", "backends", metavar="B[,B...]", help="Only these, and the CPU. Default: all.")
@click.option(
    "--runs",
    type=click.IntRange(1, 10_000),
    default=30,
    metavar="N",
    help=f"Take the median of N runs, or of those that start within {ENOUGH_SECONDS:g} s. Default: 30.",
)
@click.option("--threads", type=int, metavar="N", help="Default: chosen for the board.")
@reading_options
@config_option
@json_option
@click.argument("files", nargs=-1, type=PATH, metavar="[PICTURE]...")
def bench(
    model: str | None,
    runs: int,
    config_path: Path | None,
    as_json: bool,
    files: tuple[Path, ...],
    **keys: Any,
) -> None:
    """Time a model on each backend, and check its answers against the CPU's.

    They are compared on your pictures, or else on drawn shapes. A Coral that is in use is left alone.
    """
    config = load_or_default(config_path)
    name, settings = choose_model(model, config, keys)
    request = make_request(name, settings, config)
    benchmark = Benchmark(
        request,
        _read_pictures(files) or drawn_pictures(request.variants.primary),
        TimingLimits(runs, ENOUGH_SECONDS),
    )
    measuring = benchmark.run(settings.backends if keys["backends"] and not request.auto else ())
    rows = list(measuring) if as_json else _print_rows(measuring)
    best = min((row for row in rows if not row.problem), key=lambda row: row.cost or 0, default=None)
    if as_json:
        report = {"model": name, "threads": request.threads, "best": best and best.label}
        click.echo(json.dumps({**report, "backends": [asdict(row) for row in rows]}, indent=2))
    elif best:
        click.echo(f"\nBest: {best.label}. Threads: {request.threads}.")
        if not benchmark.is_conclusive:
            click.echo(
                "The CPU was sure of nothing in these pictures. To test agreement, give some that it knows."
            )
    if not any(row.usable for row in rows):
        raise Unavailable(f"no backend can run {request.variants.primary.path}")


def _read_pictures(files: Sequence[Path]) -> list[Picture]:
    frames = chain.from_iterable(map(read_frames, files))
    return [frame.picture for _, frame in islice(frames, MAX_PICTURES)]


def _print_rows(measuring: Iterable[Measurement]) -> list[Measurement]:
    """Print each row as soon as it is measured, which can take a while."""
    click.secho(ROW.format("backend", "latency", "CPU time", "ops claimed", "agrees with the CPU"), bold=True)
    rows = []
    for row in measuring:
        click.echo(_describe(row) if row.usable else f"{row.label:20} not usable: {row.problem}")
        rows.append(row)
    return rows


def _describe(row: Measurement) -> str:
    library = str(row.runtime).startswith("libXNNPACK") and f"on {row.runtime}, with any other ops in numpy"
    notes = [AGREEMENT[row.agrees], row.device != "cpu" and f"on {row.device}", library, row.problem]
    times = f"{row.latency_ms:.1f} ms", f"{row.cpu_ms:.1f} ms"
    ops = f"{row.ops_claimed} of {row.ops_total}"
    return ROW.format(row.label, *times, ops, "; ".join(note for note in notes if note))
