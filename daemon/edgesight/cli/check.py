from pathlib import Path

import click

from edgesight.cli.options import service_config_option
from edgesight.service.preflight import load_checked


@click.command(short_help="Report every mistake in a config file.")
@service_config_option
def command(config_path: Path) -> None:
    """Validate a config file and the models and labels that it names. Touches no network."""
    config = load_checked(config_path)
    cameras, models = (", ".join(names) or "none" for names in (config.cameras, config.models))
    click.echo(f"{config_path} is ok. Device: {config.device.name}. Cameras: {cameras}. Models: {models}.")
