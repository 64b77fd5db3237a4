"""`run` and `check`."""

from pathlib import Path

import click

from edgesight.cli import exit_at_once
from edgesight.cli.options import service_config_option
from edgesight.service.lifecycle import Service
from edgesight.service.preflight import load_checked, try_models


@click.command()
@service_config_option
def run(config_path: Path) -> None:
    """Run the daemon. SIGHUP reloads the config; SIGTERM stops it."""
    Service(config_path).run()
    exit_at_once()


@click.command(short_help="Report every mistake in a config file.")
@service_config_option
def check(config_path: Path) -> None:
    """Validate a config file and the models and labels that it names. Touches no network."""
    config = load_checked(config_path)
    try_models(config)
    with_models = [f"{name} (model {camera.model})" for name, camera in config.cameras.items()]
    cameras, models = (", ".join(names) or "none" for names in (with_models, config.models))
    click.echo(f"{config_path} is ok. Device: {config.device.name}. Cameras: {cameras}. Models: {models}.")
