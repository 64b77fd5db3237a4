"""`report`: visits and crossings from the history, as a table or as CSV."""

import math
import sys
from datetime import datetime, timedelta
from pathlib import Path
from typing import get_args

import click

from edgesight.cli.options import PATH, plain_config_option
from edgesight.cli.privileges import as_service_user
from edgesight.config.loading import read_outline
from edgesight.errors import InputError
from edgesight.history.file import history_path, start_of
from edgesight.history.reading import Period, Total, reading, write_csv
from edgesight.store.outbox import state_path

DATE = click.DateTime(["%Y-%m-%d"])
PERIOD_FORMATS = {"hour": "%Y-%m-%d %H:%M", "day": "%Y-%m-%d %a"}


@click.command(short_help="Print the visits and crossings of each day or hour.")
@plain_config_option
@click.option(
    "--by", type=click.Choice(get_args(Period), case_sensitive=False), default="day", help="Default: day."
)
@click.option("--since", type=DATE, metavar="DATE", help="The first day, such as 2026-03-01.")
@click.option("--until", type=DATE, metavar="DATE", help="The last day.")
@click.option(
    "--csv", "output", type=PATH, metavar="OUT.csv", help="Write CSV to this file, or with -, print it."
)
def report(
    config_path: Path, by: Period, since: datetime | None, until: datetime | None, output: Path | None
) -> None:
    """Print the visits, zone entries and crossings of each day or hour. The daemon may run.

    `watched` is the share of that time in which the camera was online, so a dead camera is no empty shop.
    """
    if since and until and since > until:
        raise InputError("--since is after --until")
    try:
        start = start_of(since.date()) if since else -math.inf
        end = start_of(until.date() + timedelta(days=1)) if until else math.inf
    except (ValueError, OverflowError):
        raise InputError("that date is out of range") from None
    with as_service_user(config_path):
        path = history_path(state_path(read_outline(config_path).device))
        if not path.exists():
            raise InputError(f"there is no history yet: {path} is made when the daemon first runs")
        with reading(path) as history:
            totals = list(history.totals(by, start, end))
    if output is None:
        _print_table(totals, by)
    elif output == Path("-"):
        write_csv(totals, sys.stdout)
    else:
        with output.open("w", encoding="utf-8", newline="") as file:
            write_csv(totals, file)


def _print_table(totals: list[Total], by: Period) -> None:
    """Of a camera that counted nothing in a period, one row is shown."""
    busy, shown = {(total.start, total.camera) for total in totals if total.count}, {}
    for total in totals:
        if total.count:
            what = " ".join(filter(None, ["arrived" if total.kind == "visits" else total.kind, total.name]))
            cells = [total.camera, what, total.label, total.direction.replace("_", " ")]
        elif (total.start, total.camera) not in busy:
            cells = [total.camera, "", "", ""]
        else:
            continue
        when = datetime.fromtimestamp(total.start).strftime(PERIOD_FORMATS[by])
        shown[total.start, *cells] = [when, *cells, str(total.count), f"{total.watched:.0%}"]
    if not shown:
        click.echo("Nothing was recorded in that time.")
        return
    rows = [[by, "camera", "what", "label", "direction", "count", "watched"], *shown.values()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(f"{cell:{'>' if n > 4 else '<'}{widths[n]}}" for n, cell in enumerate(row)))
