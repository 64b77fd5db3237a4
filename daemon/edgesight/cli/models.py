"""`models`: the catalogue."""

import json

import click

from edgesight.cli.options import json_option
from edgesight.config.schema import ModelConfig
from edgesight.errors import InputError, Unavailable, suggest
from edgesight.models.catalogue import CATALOGUE, catalogue_files


@click.group(short_help="List and fetch the models that have a name.")
def models() -> None:
    """List and fetch the models that can be asked for by name."""


@models.command("list")
@json_option
def list_models(as_json: bool) -> None:
    """Show the catalogue. Touches no network."""
    rows = [
        {
            "name": name,
            "task": entry.task,
            "edgetpu": entry.edgetpu is not None,
            "path": _local_path(name),
            "description": entry.description,
        }
        for name, entry in CATALOGUE.items()
    ]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    layout = "{:20}{:16}{:7}{:6}{}"
    click.secho(layout.format("name", "task", "Coral", "here", ""), bold=True)
    for row in rows:
        marks = ("yes" if row[key] else "" for key in ("edgetpu", "path"))
        click.echo(layout.format(row["name"], row["task"], *marks, row["description"]))


@models.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def fetch(names: tuple[str, ...]) -> None:
    """Download or build a model, and print where it is."""
    for name in map(str.lower, names):
        if name not in CATALOGUE:
            raise InputError(f'no "{name}" in the catalogue{suggest(name, CATALOGUE)}')
        for path in filter(None, catalogue_files(ModelConfig(name=name))):
            click.echo(path)


def _local_path(name: str) -> str | None:
    try:
        return str(catalogue_files(ModelConfig(name=name), download=False)[0])
    except Unavailable:
        return None
