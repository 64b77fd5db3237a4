"""Replays the scenes, prints their figures as a Markdown table, and saves a plot."""

import ast
import sys
from dataclasses import replace
from pathlib import Path

import click
import pytest

from benchmarks.accuracy import suites
from benchmarks.accuracy.report import HEADER, Row, save_plot, totals
from benchmarks.accuracy.runs import METHODS, MODELS
from benchmarks.accuracy.scenes import SCENES
from edgesight.pipeline.pipeline import DEFAULTS

BUILD = Path("build/accuracy")


def parse_changes(_context, _option, changes):
    """The default parameters, with each `path.to.field=value` applied."""
    parameters = DEFAULTS
    for change in changes:
        path, _, value = change.partition("=")
        try:
            parameters = with_field(parameters, path, ast.literal_eval(value))
        except (AttributeError, SyntaxError, TypeError, ValueError):
            raise click.BadParameter(f"{change} doesn't set a field of Parameters to a number") from None
    return parameters


def with_field(parameters, path, value):
    name, _, rest = path.partition(".")
    return replace(
        parameters, **{name: with_field(getattr(parameters, name), rest, value) if rest else value}
    )


@click.command(context_settings={"show_default": True})
@click.argument("scenes", nargs=-1, type=click.Choice(list(SCENES)))
@click.option("--model", "models", multiple=True, type=click.Choice(list(MODELS)), help="Only this model.")
@click.option("--method", "methods", multiple=True, type=click.Choice(METHODS), help="Only this method.")
@click.option("--clean", is_flag=True, help="Leave out the altered copies.")
@click.option("--aside", is_flag=True, help="Add the scenes that are set aside. Choose no constant on them.")
@click.option("--short", is_flag=True, help="Run CI's few rows, and exit 1 if one is out of its bounds.")
@click.option(
    "--set",
    "parameters",
    multiple=True,
    metavar="FIELD=VALUE",
    callback=parse_changes,
    help="Change a constant, as in tracker.occluded_timeout=2.",
)
@click.option("--copies", "folder", default=BUILD, type=Path, help="Where altered copies are kept.")
@click.option("--plot", default=BUILD / "accuracy.png", type=Path, help="Where the plot is saved.")
@click.option(
    "--events", type=Path, help="Write each run's events to this folder, to compare with `diff -r`."
)
def main(scenes, models, methods, clean, aside, short, parameters, folder, plot, events):
    """Measure tracking and counting on the scenes named, or on all."""
    if short and (scenes or models or methods or clean or aside):
        raise click.UsageError("--short has its own scenes, models, methods and copies")
    for each in filter(None, (folder, events)):
        each.mkdir(parents=True, exist_ok=True)
    click.echo(HEADER)
    rows, scenes = [], scenes or [name for name, scene in SCENES.items() if aside or not scene.is_aside]
    for runs in [[run] for run in suites.SHORT] if short else suites.rows(scenes, models, methods, not clean):
        rows.append(Row(runs, [run.measure(folder, parameters, events) for run in runs]))
        click.echo(rows[-1].markdown())
    if not rows:
        raise click.UsageError("only the scenes of real footage run by other methods")
    click.echo("\n".join(["", *totals(rows)]))
    save_plot(rows, plot)
    click.echo(f"Saved {plot}", err=True)
    if short and (faults := [fault for row in rows for fault in out_of_bounds(row)]):
        sys.exit("\n".join(faults))


def out_of_bounds(row):
    (run,), (figures,) = row
    for name, (low, high) in suites.SHORT[run].items():
        if not low <= figures[name] <= high:
            yield f"{' '.join(row.names)}: {name} is {figures[name]:.3g}, outside {low} to {high}"


if __name__ == "__main__":
    try:
        main(prog_name="scripts/accuracy")
    except pytest.skip.Exception as missing:
        sys.exit(f"A sample is missing: {missing}")
