import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from edgesight.cameras.files import read_picture
from edgesight.cameras.frame import Frame
from edgesight.cli.annotations import Annotations
from edgesight.cli.options import PATH, config_option, load_or_default
from edgesight.errors import InputError
from edgesight.geometry import Box, Point
from edgesight.inference.outliner import Outliner, is_outliner
from edgesight.models.catalogue import model_settings
from edgesight.results import to_json
from edgesight.vision.prompts import check_prompt

DEFAULT_MODEL = "sam2.1-tiny"


def _coordinates(flag: str, name: str, form: str, **options: Any) -> Callable[..., Any]:
    def parse(text: str) -> tuple[float, ...]:
        try:
            return tuple(float(part) for part, _ in zip(text.split(","), form.split(","), strict=True))
        except ValueError:
            raise ValueError(f"expected {form} as fractions of the picture, not {text!r}") from None

    return click.option(flag, name, type=parse, metavar=form, **options)


@click.command(short_help="Outline the object at a point or in a box.")
@click.argument("path", type=PATH, metavar="PICTURE")
@_coordinates("--point", "points", "X,Y", multiple=True, help="On the object. May be repeated.")
@_coordinates("--box", "box", "X0,Y0,X1,Y1", help="Round the object.")
@click.option("--annotate", type=PATH, metavar="DIR", help="Save the picture there, with the outline drawn.")
@click.option("-m", "--model", default=DEFAULT_MODEL, metavar="M", help=f"Default: {DEFAULT_MODEL}.")
@click.option("--backend", type=click.Choice(["auto", "gpu", "xnnpack"], case_sensitive=False))
@click.option("--checkpoint", type=PATH, metavar="DIR", help="Build from these weights, with no download.")
@config_option
def command(
    path: Path,
    points: tuple[Point, ...],
    box: Box | None,
    annotate: Path | None,
    model: str,
    backend: str | None,
    checkpoint: Path | None,
    config_path: Path | None,
) -> None:
    """Outline the object at a point or in a box, and print the result as JSON.

    Coordinates are fractions of the picture, from 0,0 at its top left to 1,1.
    """
    check_prompt(points, box)
    config = load_or_default(config_path)
    settings = config.models.get(model) or model_settings(model)
    if not is_outliner(settings):
        raise InputError(
            f"{model} takes no point or box: use it with `edgesight infer`, or use {DEFAULT_MODEL}"
        )
    backends = (backend,) if backend else settings.backends
    settings = replace(settings, backends=backends, checkpoint=checkpoint or settings.checkpoint)
    frame = Frame(read_picture(path), 0, time.time(), 0.0)
    annotations = annotate and Annotations(annotate, [path])
    with Outliner(model, settings, config) as outliner:
        outliner.wait_ready()
        result = outliner.outline(frame.picture, points=points, box=box)
    click.echo(to_json(replace(result, source=str(path), time=frame.time)))
    if annotations:
        annotations.save(path, frame, result.findings)
