import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click

from edgesight.cameras.files import read_frames
from edgesight.cameras.frame import Picture
from edgesight.cli.options import (
    PATH,
    config_option,
    json_option,
    load_or_default,
    model_option,
    reading_options,
)
from edgesight.config.overrides import choose_model
from edgesight.errors import Unavailable
from edgesight.inference.benchmark import Benchmark, Measurement
from edgesight.inference.offers import make_need
from edgesight.inference.trial import Effort, drawn_pictures

MOST_PICTURES = 8
ENOUGH_SECONDS = 3.0
ROW = "{:20} {:>11} {:>11} {:>12}  {}"
AGREEMENT = {True: "yes", False: "no", None: "not checked"}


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
def command(
    model: str, runs: int, config_path: Path | None, as_json: bool, files: tuple[Path, ...], **keys: Any
) -> None:
    """Time a model on each backend, and check its answers against the CPU's.

    They are compared on your pictures, or else on drawn shapes. A Coral that is in use is left alone.
    """
    config = load_or_default(config_path)
    name, settings = choose_model(model, config, keys)
    need = make_need(name, settings, config)
    benchmark = Benchmark(need, _read_pictures(files) or drawn_pictures(), Effort(runs, ENOUGH_SECONDS))
    measuring = benchmark.run(settings.backends if keys["backends"] and not need.auto else ())
    rows = list(measuring) if as_json else _print_rows(measuring)
    best = min((row for row in rows if not row.problem), key=lambda row: row.cost or 0, default=None)
    if as_json:
        report = {"model": name, "threads": need.threads, "best": best and best.label}
        click.echo(json.dumps({**report, "backends": [asdict(row) for row in rows]}, indent=2))
    elif best:
        click.echo(f"\nBest: {best.label}. Threads: {need.threads}.")
        if not benchmark.pictures_tell:
            click.echo(
                "The CPU was sure of nothing in these pictures. To test agreement, give some that it knows."
            )
    if not any(row.usable for row in rows):
        raise Unavailable(f"no backend can run {need.twins.either.path}")


def _read_pictures(files: Sequence[Path]) -> list[Picture]:
    frames = chain.from_iterable(map(read_frames, files))
    return [frame.picture for _, frame in islice(frames, MOST_PICTURES)]


def _print_rows(measuring: Iterable[Measurement]) -> list[Measurement]:
    """Each as soon as it is measured, which can take a while."""
    click.secho(ROW.format("backend", "latency", "CPU time", "ops claimed", "agrees with the CPU"), bold=True)
    rows = []
    for row in measuring:
        click.echo(_describe(row) if row.usable else f"{row.label:20} not usable: {row.problem}")
        rows.append(row)
    return rows


def _describe(row: Measurement) -> str:
    notes = [AGREEMENT[row.agrees], row.device != "cpu" and f"on {row.device}", row.problem]
    times = f"{row.latency_ms:.1f} ms", f"{row.cpu_ms:.1f} ms"
    ops = f"{row.ops_claimed} of {row.ops_total}"
    return ROW.format(row.label, *times, ops, "; ".join(note for note in notes if note))
