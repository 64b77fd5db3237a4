from functools import partial
from pathlib import Path

import click

from edgesight.cli.options import service_config_option
from edgesight.service.lifecycle import Service, exit_at_once
from edgesight.service.preflight import load_checked


@click.command()
@service_config_option
def command(config_path: Path) -> None:
    """Run the daemon. SIGHUP reloads the config; SIGTERM stops it."""
    Service(partial(load_checked, config_path)).run()
    exit_at_once()
