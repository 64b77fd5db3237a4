"""The command behind scripts/soak."""

import shutil
import signal
import sys
import tempfile
from pathlib import Path

import click
import pytest

from tests.soak.rig import Rig
from tests.soak.run import soak


@click.command()
@click.option("--minutes", type=click.FloatRange(0), default=60, show_default=True)
@click.option("--seed", type=int, default=1, show_default=True)
def main(minutes, seed):
    """Put the daemon through a schedule of faults on loopback. Exits 1 if anything is lost or leaks."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="edgesight-soak-"))
    click.echo(f"Logs are in {folder}, which is kept if the soak fails.")
    try:
        with Rig(folder, seed, people=True) as rig:
            findings = soak(rig, seconds=60 * minutes, seed=seed, longest_hold=12)
    except pytest.skip.Exception as missing:
        raise click.ClickException(missing.msg) from None
    for name, figure in findings.figures.items():
        click.echo(f"{name:16}{figure}")
    if findings.failures:
        sys.exit("\n".join(["FAILED", *findings.failures]))
    shutil.rmtree(folder)
    click.echo("PASSED")


main(prog_name="scripts/soak")
