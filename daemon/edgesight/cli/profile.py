import json
from pathlib import Path
from typing import Any

import click

from edgesight.backends.profiler import BACKENDS, ENOUGH_SECONDS
from edgesight.cli.options import config_option, json_option, load_or_default, model_option
from edgesight.config.overrides import choose_model
from edgesight.diagnosis.operator_times import time_operators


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
def command(
    model: str, backend: str, runs: int, threads: int | None, config_path: Path | None, as_json: bool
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
