"""`teach`: a classifier from a few pictures of each class."""

from pathlib import Path

import click

from edgesight.cli.options import PATH, config_option, load_or_default
from edgesight.config.loading import choose_model
from edgesight.errors import InputError
from edgesight.teaching import training


@click.command(short_help="Make a classifier from a few pictures of each class.")
@click.argument("folder", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, metavar="OUT.tflite", help="The model to write.")
@click.option(
    "--base",
    default=training.DEFAULT_BASE.name,
    metavar="M",
    help=f"A classifier or an embedder to build on. Default: {training.DEFAULT_BASE.name}.",
)
@click.option("--force", is_flag=True, help="Replace OUT.tflite if it exists.")
@config_option
def teach(folder: Path, output: Path, base: str, force: bool, config_path: Path | None) -> None:
    """Make a classifier from FOLDER, which has a folder of pictures for each class. Five of each will do.

    The file works as a state's model, as a refine step's, and with `infer`.
    """
    config = load_or_default(config_path)
    _, settings = choose_model(base, config, {})
    if output.suffix.lower() != ".tflite" or output.is_dir():
        raise InputError(f"{output}: give the model a file name that ends in .tflite")
    if settings.path and settings.path.resolve() == output.resolve():
        raise InputError(f"{output}: that file is the base")
    if output.exists() and not force:
        raise InputError(f"{output}: it exists already; --force replaces it")
    found = training.teach(folder, output, settings, config)
    click.echo(
        f"Wrote {output}: {', '.join(f'{label} ({count})' for label, count in found.pictures.items())}"
    )
    accuracy = "unknown" if found.accuracy is None else f"{found.accuracy:.0%}"
    click.echo(f"Cross-validated accuracy: {accuracy}")
    for (label, guess), count in found.confusions.most_common():
        click.echo(f"Confused: {count} of {label} taken for {guess}")
    for path, label, score in found.suspects:
        click.echo(f"May be mislabelled: {path} looks like {label} ({score:.0%})")
    for warning in found.warnings:
        click.echo(f"Warning: {warning}")
